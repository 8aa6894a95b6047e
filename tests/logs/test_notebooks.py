import json

import pandas as pd
import pytest

from stepwatch.logs import LogError
from tests.logs.support import read_all, write


def notebook(*cells, indent=1):
    listed = [{"cell_type": "code", "execution_count": n, "outputs": list(c)} for n, c in enumerate(cells, 1)]
    return json.dumps({"cells": [*listed, {"cell_type": "markdown"}], "nbformat": 4}, indent=indent)


def table(*rows):
    html = "<div><progress value='3' max='9'></progress></div>" + pd.DataFrame(
        rows[1:], columns=rows[0]
    ).to_html(index=False)
    return {"output_type": "display_data", "data": {"text/html": html.splitlines(keepends=True)}}


def printed(text, name="stdout"):
    return {"output_type": "stream", "name": name, "text": text.splitlines(keepends=True)}


HEADER = ["Step", "Training Loss", "Validation Loss"]


@pytest.mark.parametrize("indent", [1, None])
def test_the_trainers_table(read, indent):
    trained = [printed("{'loss': 9.0}\n"), table(HEADER, [10, "No log", 2.5], [20, float("nan"), 1.5])]
    run = read(notebook([table(["name", "size"], ["a", 1.5])], trained, indent=indent))
    assert run.rows == [
        (10, {"Validation Loss": 2.5}),
        (20, {"Training Loss": "nan", "Validation Loss": 1.5}),
    ]


def test_each_cell_that_trained_is_a_run(tmp_path):
    log = [printed("\x1b[1mstep 1 loss 0.5\nstep 2 lo"), printed("\r 5%|#|", "stderr"), printed("ss 0.25\n")]
    write(
        tmp_path / "sft.ipynb",
        notebook(log, [printed("step 7 of the recipe\n")], [table(HEADER, [1, 3.0, 4.0])]),
    )
    assert [(run.name, run.steps) for run in read_all(tmp_path)] == [("sft", [1, 2]), ("sft (cell 3)", [1])]


def test_a_notebook_without_a_log_is_refused(read):
    with pytest.raises(LogError, match="notebook whose saved outputs"):
        read(notebook([printed("done\n")], [], []))
