from stepwatch.logs.output import NewRows, OutputReader
from tests.logs.support import append, json_lines, write


def test_a_row_comes_as_soon_as_its_line_has_ended():
    reader = OutputReader()
    pieces = [b"Loading\n{'loss': 1", b".5}\n", b'{"step": 7, "loss": 0.5}', b""]
    assert [[row[:2] for row in reader.feed(piece)] for piece in pieces] == [
        [],
        [(1, {"loss": 1.5})],
        [],
        [(7, {"loss": 0.5})],
    ]


def test_output_that_is_no_text_gives_no_rows():
    reader = OutputReader()
    assert [reader.feed(piece) for piece in (b"PK\x03\x04\xff", b"{'loss': 1}\n", b"")] == [[], [], []]


def test_hand_written_lines_and_the_error_after_them():
    reader = OutputReader()
    lines = [b"step 1/9 loss 0.5\n", b"step 2/9 loss 0.4\n", b"step 3/9 loss 0.3\n", b"Killed\n"]
    assert [[row.step for row in reader.feed(line)] for line in lines] == [[], [1, 2], [3], []]
    assert (reader.facts.total_steps, reader.error()) == (9, "Killed")


def test_only_rows_written_since_the_start_are_new(tmp_path):
    def steps(final=False):
        return [row.step for row in new.read(final)]

    write(tmp_path / "old.jsonl", json_lines([1, 2]))
    path = write(tmp_path / "job.jsonl", json_lines([1, 2]))
    new = NewRows(tmp_path)
    assert steps() == []
    append(path, json_lines([3]))
    assert (steps(), steps()) == ([3], [])
    write(path, json_lines([1, 2], loss=float))
    assert steps() == [2]
    write(path, json_lines([1, 2], loss=lambda step: step + 2))
    assert steps() == [1, 2]
    write(tmp_path / "later/job.csv", "step,loss\n7,1\n8,1")
    assert (steps(), steps(final=True)) == ([7], [8])


def test_a_log_that_does_not_exist_yet_or_cannot_be_read(tmp_path):
    new = NewRows(tmp_path / "out/job.log")
    assert new.read() == []
    write(tmp_path / "out/job.log", "hello\n")
    assert new.read(final=True) == []
    assert "found no metrics" in new.facts.notes()[0]
