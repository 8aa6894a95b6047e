import pytest

from stepwatch_server.alerts.rulebook import RuleBook
from stepwatch_server.errors import Conflict, InvalidInput

HOT = {"when": {"type": "threshold", "metric": "temperature", "above": 90}}
FILE = "rules:\n  hot:\n    when: {type: threshold, metric: temperature, above: 90}\n"


def edition(desk, book):
    with desk.db.read() as reader:
        return book.edition(reader)


def origins(desk, book):
    return {rule.name: rule.origin for rule in edition(desk, book).rules.describe()}


def test_the_rules_are_one_object_until_any_replica_edits_them(desk):
    ours, theirs = RuleBook(None), RuleBook(None)
    seen = [edition(desk, ours).rules]
    for edit in (
        lambda tx: theirs.save(tx, "hot", HOT, "ada", 1),
        lambda tx: theirs.save(tx, "hot", {**HOT, "severity": "critical"}, "ada", 1),
        lambda tx: theirs.remove(tx, "hot"),
    ):
        assert edition(desk, ours).rules is seen[-1]
        desk.db.write(edit)
        seen.append(edition(desk, ours).rules)
        assert seen[-1].fingerprint != seen[-2].fingerprint
    assert seen[-1].fingerprint == seen[0].fingerprint


def test_a_saved_tuning_of_a_rule_that_has_left_the_file_is_reported_and_stops_nothing(desk, tmp_path):
    (tmp_path / "rules.yaml").write_text(FILE)
    before, after = RuleBook(tmp_path / "rules.yaml"), RuleBook(None)
    assert origins(desk, before)["hot"] == "file"
    with pytest.raises(Conflict, match="comes from the rules file"):
        desk.db.write(lambda tx: before.remove(tx, "hot"))
    desk.db.write(lambda tx: before.save(tx, "hot", {"severity": "critical"}, None, 1))
    assert origins(desk, before)["hot"] == "api"
    assert set(origins(desk, after).values()) == {"builtin"}
    assert list(edition(desk, after).errors) == ["hot"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "No such file"), (b"\xff", "not UTF-8"), (FILE.replace("90", "warm").encode(), "line 3.*above")],
)
def test_a_bad_rules_file_is_refused_with_its_cause(tmp_path, content, cause):
    path = tmp_path / "rules.yaml"
    if content:
        path.write_bytes(content)
    with pytest.raises(InvalidInput, match=cause):
        RuleBook(path)
