"""Sorting, searching, paging, grouping and exporting runs, on both databases."""

import csv
import io
import json
import math
import random
import statistics
from types import SimpleNamespace

import pytest

import stepwatch
from tests.support.client import cli
from tests.support.server import new_id

# Name: config, rewards, and further fields.
SWEEP = {
    "run 1": ({"optim": {"lr": 3e-4}, "env": "Half Cheetah", "seed": 1}, [5, 990, 950], {"group": "a"}),
    "run 2": ({"optim": {"lr": 3e-4}, "env": "Hopper", "seed": 2}, [1, 800], {"group": "a", "owner": "ada"}),
    "run 10": ({"optim": {"lr": "0.001"}, "env": "Hopper", "seed": 1}, [-3, 910], {"tags": ["λ=0.7", "50%"]}),
    "Tied": ({"optim": {"lr": 1e-3}, "env": "Hopper", "seed": 2, "amp": True}, [910], {"status": "failed"}),
    "diverged": ({"lr": 0.1, "critic": {"lr": 3e-4}, "seed": 2**60 + 1}, [2000, math.nan], {}),
    "=idle": ({"env": "=cmd()", "nul\0": "\0"}, [], {}),
}


@pytest.fixture(scope="module", params=["server", "postgres_server"])
def sweep(request):
    server, project = request.getfixturevalue(request.param), new_id()
    ids = {name: new_id() for name in SWEEP}
    for name, (config, rewards, fields) in SWEEP.items():
        if rewards:
            server.log(ids[name], [(step, {"train/reward": value}) for step, value in enumerate(rewards)])
        if name == "diverged":
            server.log(ids[name], [(step, {"loss": 1 if step < -30 else math.nan}) for step in range(-60, 2)])
        described = {"name": name, "project": project, "config": config, **fields}
        server.api.put(f"/runs/{ids[name]}", json=described).raise_for_status()

    def get(path, **params):
        return server.get(path, project=project, **params)

    def names(**params):
        return [run["name"] for run in get("/runs", **params)["runs"]]

    return SimpleNamespace(server=server, project=project, ids=ids, get=get, names=names)


ORDERS = {
    "-metric:train/reward": ["run 1", "Tied", "run 10", "run 2", "=idle", "diverged"],
    "metric:train/reward": ["run 2", "run 10", "Tied", "run 1", "=idle", "diverged"],
    "-max:train/reward": ["diverged", "run 1", "Tied", "run 10", "run 2", "=idle"],
    "min:train/reward": ["run 10", "run 2", "run 1", "Tied", "diverged", "=idle"],
    "-config:optim.lr": ["Tied", "run 10", "run 2", "run 1", "=idle", "diverged"],
    "config:env": ["=idle", "run 1", "run 2", "run 10", "Tied", "diverged"],
    "name": ["=idle", "diverged", "run 1", "run 2", "run 10", "Tied"],
    "-step": ["run 1", "diverged", "run 10", "run 2", "Tied", "=idle"],
    "group": ["run 1", "run 2", "=idle", "diverged", "Tied", "run 10"],
    "metric:never logged": ["=idle", "diverged", "Tied", "run 10", "run 2", "run 1"],
    "health": ["diverged", "Tied", "=idle", "run 10", "run 2", "run 1"],
    "": ["diverged", "Tied", "=idle", "run 10", "run 2", "run 1"],
}


def test_pages_of_any_size_follow_each_order(sweep):
    for sort, expected in ORDERS.items():
        assert sweep.names(sort=sort) == expected, sort
        for limit in (1, 4, 6):
            found, paging = [], {}
            while paging is not None:
                page = sweep.get("/runs", sort=sort, limit=limit, **paging)
                assert 0 < len(page["runs"]) <= limit
                found += [run["name"] for run in page["runs"]]
                paging = page["next"] and {"cursor": page["next"]}
            assert found == expected, (sort, limit)


SEARCHES = {
    "reward>900 lr=3e-4": ["run 1"],
    "lr = 3e-4": ["run 1", "run 2"],
    "lr==3e-4": ["run 1", "run 2"],
    "LR=0.001": ["run 10", "Tied"],
    "optim.lr>=1e-3 seed !=1": ["Tied"],
    "critic.lr=3e-4": ["diverged"],
    "LR=": ["diverged", "run 1", "run 2", "run 10", "Tied"],
    "lr= seed=1": ["run 1", "run 10"],
    "lr!=": ["=idle"],
    'env="half cheetah"': ["run 1"],
    "env='Half Cheetah": ["run 1"],
    "env!=Hopper": ["=idle", "run 1"],
    "env>3": [],
    "amp=True": ["Tied"],
    "amp=1": [],
    f"seed={2**60 + 1}": ["diverged"],
    f"seed={2**60}": [],
    "train/reward<=800": ["run 2"],
    "max:reward>1000": ["diverged"],
    "min:train/reward<0": ["run 10"],
    "reward=nan": ["diverged"],
    "failed": ["Tied"],
    "status=failed": ["Tied"],
    "crashed": ["Tied"],
    "critical": ["diverged", "Tied"],
    "step>=2": ["run 1"],
    "step=x": [],
    "group=a owner!=": ["run 1"],
    '"run 1"': ["run 1", "run 10"],
    "TIED": ["Tied"],
    "Λ=0.7": ["run 10"],
    "tag=50%": ["run 10"],
    "%": ["run 10"],
    "nothing=1": [],
    "'); DROP TABLE runs; --": [],
}


def test_searches(sweep):
    sweep.server.log(new_id(), [(0, {"reward": 1})])  # another project's names must not change the results
    assert {search: sweep.names(q=search, sort="name") for search in SEARCHES} == SEARCHES


def test_filters_and_their_counts(sweep):
    assert sweep.names(group="a") == ["run 2", "run 1"]
    assert sweep.names(owner="ada") == ["run 2"]
    assert sweep.names(tag="λ=0.7") == ["run 10"]
    assert sweep.names(health="critical", status="running") == ["diverged"]
    counts = sweep.get("/table/counts", q="env=hopper", health="critical")
    assert (counts["matching"], counts["running"], counts["health"]["critical"]) == (1, 0, 1)
    assert sum(counts["health"].values()) == 3


def test_a_page_holds_only_its_columns_and_the_whole_list_holds_everything(sweep):
    [best] = sweep.get("/runs", sort="-metric:train/reward", limit=1, column="config:optim.lr")["runs"]
    summary = {"train/reward": {"last": 950, "min": 5, "max": 990, "count": 3}}
    assert (best["config"], best["summary"]) == ({"optim.lr": 3e-4}, summary)
    whole = {run["name"]: run for run in sweep.get("/runs")["runs"]}
    assert (whole["run 1"]["config"], whole["run 1"]["summary"]) == (SWEEP["run 1"][0], summary)
    diverged = sweep.get(f"/runs/{sweep.ids['diverged']}")["summary"]
    assert diverged["train/reward"] == {"last": "NaN", "min": 2000, "max": 2000, "count": 2}


def test_the_default_columns_are_the_keys_that_differ_and_the_reward(sweep):
    choices = sweep.get("/table/choices", group="a", q="rewrad!=")
    assert choices["defaults"] == ["config:seed", "config:env", "metric:train/reward"]
    assert (choices["owners"], choices["tags"], choices["unknown"]) == (["ada"], ["50%", "λ=0.7"], ["rewrad"])


def test_groups_by_several_keys(sweep):
    column = "metric:train/reward"
    reply = sweep.get("/table/groups", by=["config:optim.lr", "project"], column=column, sort=f"-{column}")
    assert [(group["values"][0], group["count"]) for group in reply["groups"]] == [
        (1e-3, 2),
        (3e-4, 2),
        (None, 2),
    ]
    deviation = pytest.approx(statistics.stdev([950, 800]))
    spread = {"count": 2, "mean": 875, "deviation": deviation, "min": 800, "max": 950}
    assert [group["columns"][column] for group in reply["groups"][1:]] == [spread, None]
    rows = sweep.get("/table/values", column=["name", "config:lr", column, "max:train/reward"])["rows"]
    assert rows[:2] == [["=idle", None, None, None], ["diverged", 0.1, "NaN", 2000]]


def test_the_export_is_the_table_and_runs_no_formula(sweep):
    params = {"project": sweep.project, "sort": "name", "column": ["config:env", "min:train/reward"]}
    rows = list(csv.DictReader(io.StringIO(sweep.server.api.get("/table/export", params=params).text)))
    cells = [(row["name"], row["config:env"], row["min:train/reward"]) for row in rows]
    assert cells[0] == ("'=idle", "'=cmd()", "")
    assert cells[4:] == [("run 10", "Hopper", "-3.0"), ("Tied", "Hopper", "910.0")]


def test_bad_parameters_are_named(sweep):
    cursor = sweep.get("/runs", sort="name", limit=1)["next"]
    for name, value in [
        ("sort", "reward"),
        ("column", "lr"),
        ("cursor", cursor),
        ("cursor", "é!"),
        ("limit", 0),
        ("q", "x " * 21),
        ("q", "x" * 2001),
        ("q", "\0"),
    ]:
        reply = sweep.server.api.get("/runs", params={name: value})
        assert (reply.status_code, reply.json()["detail"].partition(":")[0]) == (422, name)


def test_no_search_sort_or_grouping_is_a_server_error(sweep):
    rng = random.Random(0)
    own = ["id", "name", "group", "status", "health", "step", "created", "last_seen"]
    fields = [*own, "config:seed", "config:env", "metric:train/reward", "min:train/reward", "max:none"]
    pieces = [
        *fields,
        "tag",
        "lr",
        *"=<>!\"' .%\\/:",
        "!=",
        "1",
        "-1e308",
        "9" * 30,
        "1e999",
        "-inf",
        "²",
        "İ",
    ]
    for _ in range(40):
        terms = [rng.choice(pieces) + rng.choice(["=", "!=", ">", ""]) + rng.choice(pieces) for _ in range(2)]
        search = " ".join(terms[: rng.randint(0, 2)])
        page = sweep.get("/runs", q=search, sort=rng.choice(["", "-"]) + rng.choice(fields), limit=2)
        groups = sweep.get(
            "/table/groups", q=search, by=rng.sample(fields, 2), column=rng.choice(fields[10:])
        )
        assert min(2, sum(group["count"] for group in groups["groups"])) == len(page["runs"]), search


def test_the_reader_and_the_command_give_summaries(sweep):
    reader = stepwatch.Reader(sweep.server.url)
    [best] = reader.runs(sweep.project, search="seed=2", sort="-metric:train/reward", limit=1)
    assert (best["name"], best["config"], best["summary"]["train/reward"]["last"]) == (
        "Tied",
        SWEEP["Tied"][0],
        910,
    )
    assert math.isnan(reader.run(sweep.ids["diverged"])["summary"]["train/reward"]["last"])

    command = ["runs", "--url", sweep.server.url, "--project", sweep.project]
    assert "train/reward 950" in cli(*command, "reward>900", "lr=3e-4")
    lines = cli(*command, "--sort", "-max:train/reward", "--column", "config:lr").splitlines()
    assert "config:lr  max:train/reward" in lines[0]
    assert " 0.1 2000 " in " ".join(lines[1].split())
    assert json.loads(cli(*command, "--json", "diverged"))["summary"]["train/reward"]["last"] == "NaN"


def test_the_table_follows_points_and_edits_at_once(each_server):
    project, first, second = new_id(), new_id(), new_id()

    def ids(**params):
        return [run["id"] for run in each_server.get("/runs", project=project, **params)["runs"]]

    for run_id, reward in ((first, 1), (second, 2)):
        each_server.api.put(f"/runs/{run_id}", json={"project": project, "config": {"lr": 1}})
        each_server.log(run_id, [(0, {"reward": reward})])
    assert ids(sort="-metric:reward", q="lr=1") == [second, first]
    each_server.log(first, [(1, {"reward": 3})])
    assert ids(sort="-metric:reward") == [first, second]
    each_server.api.put(f"/runs/{first}", json={"config": {"lr": 2}})
    each_server.api.patch(f"/runs/{second}", json={"name": "renamed"})
    assert (ids(q="lr=2"), ids(q="lr=1 renamed")) == ([first], [second])


def test_a_view_keeps_its_link_when_saved_again_and_goes_with_its_run(each_server):
    run_id, api = new_id(), each_server.api
    each_server.log(run_id, [(0, {"x": 1})])
    view = {"name": "best <b>", "page": f"runs/{run_id}", "query": "scale=log"}
    saved = api.post("/views", json=view).json()
    assert api.post("/views", json={**view, "query": "x=time"}).json()["id"] == saved["id"]
    assert each_server.get(f"/views/{saved['id']}")["query"] == "x=time"
    assert api.post("/views", json={**view, "page": "../elsewhere"}).status_code == 422
    api.delete(f"/runs/{run_id}")
    assert api.get(f"/views/{saved['id']}").status_code == 404
