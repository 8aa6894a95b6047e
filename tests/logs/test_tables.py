import gzip
import math

import pytest

from stepwatch.logs import LogError
from tests.logs.support import read_all, read_one, write

CLEAN = "step,loss,lr\n1,0.5,\n2,-1234.25,0.125\n3,nan,1e-05\n"
ROWS = [(1, {"loss": 0.5}), (2, {"loss": -1234.25, "lr": 0.125}), (3, {"loss": "nan", "lr": 1e-5})]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")

AS_PEOPLE_SAVE_IT = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "windows-1252 title": ("Größe\n" + CLEAN).encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip in two members": gzip.compress(CLEAN[:20].encode()) + gzip.compress(CLEAN[20:].encode()),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1234", "1.234"),
    "thousands spaces": EUROPEAN.replace("1234", "1\N{NO-BREAK SPACE}234"),
    "thousands commas": CLEAN.replace("-1234.25", '"-1,234.25"'),
    "separator line": "sep=;\n" + EUROPEAN,
    "letter case": CLEAN.replace("step", "STEP").replace("nan", "NaN"),
    "padded": CLEAN.replace(",", " , "),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "blank rows": CLEAN.replace("\n2", "\n\n,,\n2") + ",,\n",
    "title": "Run 7, second try,\n,,\n# exported 2024\n" + CLEAN,
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "whole numbers with a point": CLEAN.replace("\n1,", "\n1.0,"),
    "minus sign": CLEAN.replace("-1", "\N{MINUS SIGN}1"),
    "full-width digits": CLEAN.replace("0.5", "\uff10\uff0e\uff15"),
    "tensors": CLEAN.replace("0.5", "\"tensor(0.5, device='cuda:0')\""),
    "pandas index": ",step,loss,lr\n0,1,0.5,\n1,2,-1234.25,0.125\n2,3,nan,1e-05\n",
    "repeated header": CLEAN.replace("\n3,nan,1e-05", "\nlr,loss,step\n1e-05,nan,3"),
    "markdown": "|step|loss|lr|\n|--|--|--|\n|1|0.5||\n|2|-1234.25|0.125|\n|3|nan|1e-05|\n",
    "numpy savetxt": "# step loss lr\n1 0.5 n/a\n2  -1234.25 0.125\n3 nan 1e-05\n",
}


@pytest.mark.parametrize("form", AS_PEOPLE_SAVE_IT)
def test_a_saved_file_reads_like_a_clean_one(read, form):
    run = read(AS_PEOPLE_SAVE_IT[form])
    assert (run.rows, run.notes) == (ROWS, "")


def test_an_ambiguous_comma_names_the_flag_that_settles_it(read):
    text = "step\tloss\n1\t1,234\n"
    with pytest.raises(LogError, match=r"line 2: .*'1,234'.*--format csv or --format csv-decimal-comma"):
        read(text)
    assert read(text, format="csv").rows == [(1, {"loss": 1234})]
    assert read(text, format="csv-decimal-comma").rows == [(1, {"loss": 1.234})]


@pytest.mark.parametrize(
    ("line", "note"),
    [
        ("Total,9,9", "line 5: the 'Total' row"),
        ("#REF!,9,9", "line 5: the step is '#REF!'"),
        ("4,1,2,3", "line 5: 4 cells under 3 column names"),
        ("4,0.", "line 5: '4,0.' is cut off"),
        ('4,"0.5,1\n', "line 5: a quote in"),
        ("4,#DIV/0!,", "line 5: left out '#DIV/0!' under 'loss'"),
    ],
)
def test_what_is_not_read_is_reported(read, line, note):
    run = read(CLEAN + line)
    assert run.rows == ROWS
    assert note in run.notes


def test_a_stray_quote_costs_one_row(read):
    run = read(CLEAN + '4,"oops,1\n5,2,3\n6,"4",5\n')
    assert (run.steps, run.skipped) == ([1, 2, 3, 5, 6], 1)


def test_numbers_with_units_are_not_dropped_in_silence(read):
    assert "left out '12 GB' under 'memory'" in read("step,loss,memory\n1,0.5,12 GB\n").notes


def test_a_step_column_that_is_an_episodes_length_is_passed_over(read):
    run = read(
        "episode,step,reward\n" + "".join(f"{i},{n},1\n" for i, n in enumerate([9, 4, 30, 12, 8, 20, 7]))
    )
    assert run.steps == list(range(7))


def test_a_metric_may_be_called_rank(read):
    assert read("step,rank,loss\n1,4,1\n2,8,1\n").rows == [
        (1, {"rank": 4, "loss": 1}),
        (2, {"rank": 8, "loss": 1}),
    ]


def test_spinning_up_counts_interactions_and_has_a_config(tmp_path):
    write(tmp_path / "sac_s0/config.json", '{"gamma": 0.99}')
    write(
        tmp_path / "sac_s0/progress.txt", "Epoch\tAverageEpRet\tTotalEnvInteracts\tTime\n1\t-2\t3999\t60.5\n"
    )
    run = read_one(tmp_path)
    assert (run.name, run.config) == ("sac_s0", {"gamma": 0.99})
    assert run.rows == [(3999, {"Epoch": 1, "AverageEpRet": -2, "Time": 60.5})]


def test_rlkit(read):
    run = read("trainer/QF1 Loss,expl/num steps total,Epoch\n1.5,2000,-1\n1.25,3000,0\n")
    assert run.rows[1] == (0, {"trainer/QF1 Loss": 1.25, "expl/num steps total": 3000})


def test_rllib_cells_hold_dictionaries_over_several_lines(read):
    info = (
        "\"{'learner': {'vf_loss': nan, 'kl': np.float32(0.5), 'td': array([1.,\n 2.])}, 'p': <P at 0x7>}\""
    )
    run = read(f"info,config,timesteps_total,training_iteration\n{info},\"{{'lr': 0.1}}\",500,1\n")
    assert run.rows == [
        (500, {"info/learner/vf_loss": "nan", "info/learner/kl": 0.5, "training_iteration": 1})
    ]
    assert run.config == {"lr": 0.1}


def test_d3rlpy_has_a_file_per_metric(tmp_path):
    write(tmp_path / "CQL/critic_loss.csv", "1,1000,0.5\n2,2000,inf\n")
    write(tmp_path / "CQL/value_scale.csv", "1,1000,-3\n2,2000,4\n")
    run = read_one(tmp_path)
    assert run.name == "CQL"
    assert run.rows == [
        (1000, {"critic_loss": 0.5}),
        (1000, {"value_scale": -3}),
        (2000, {"critic_loss": math.inf}),
        (2000, {"value_scale": 4}),
    ]


def test_a_headerless_table_may_have_a_title_and_gaps(read):
    run = read("Walker report,,\n1,1000,\n2,2000,n/a\n3,3000,0.5\n4,4000,1\n", name="q.csv")
    assert run.rows == [(3000, {"q": 0.5}), (4000, {"q": 1})]


def test_a_row_of_units_is_not_the_header(read):
    assert read("r,l,t\n-,-,(s)\n1,2,3\n").rows == [(0, {"r": 1, "l": 2, "t": 3})]


def test_other_headerless_tables_need_a_step_key(read):
    text = "0.5,10,1,2\n0.25,20,3,4\n"
    with pytest.raises(LogError, match=r"no header.*--step-key"):
        read(text)
    assert read(text, step_key="2").rows[1] == (20, {"1": 0.25, "3": 3, "4": 4})


def test_a_wandb_chart_holds_a_run_per_line(tmp_path):
    lines = ("a - b - _step", "a - b - loss", "c - loss")
    header = ",".join(f'"{line}{end}"' for line in lines for end in ("", "__MIN", "__MAX"))
    text = f'"train/global_step",{header}\n"10",0,0,0,"1","1","1","","",""\n"20",1,1,1,"2","2","2",3,3,3\n'
    first, second = read_all(write(tmp_path / "wandb_export.csv", text))
    assert (first.name, first.rows) == ("a - b", [(10, {"loss": 1}), (20, {"loss": 2})])
    assert (second.name, second.rows) == ("c", [(20, {"loss": 3})])


def test_a_wandb_chart_over_epochs(read):
    with_steps = "epoch,a - _step,a - _step__MIN,a - loss\n0,10,10,1\n0.5,20,20,2\n"
    assert read(with_steps).rows == [(10, {"loss": 1}), (20, {"loss": 2})]
    assert read("epoch,a - loss,a - loss__MIN\n0,1,1\n0.5,2,2\n1,3,3\n").steps == [0, 1, 2]


def test_long_format(tmp_path):
    text = "run_name,metric,step,value\na,kl,1,0.5\na,kl,2,0.75\na,loss,1,3\nb,kl,1,NaN\n"
    a, b = read_all(write(tmp_path / "sweep.csv", text))
    assert a.rows == [(1, {"kl": 0.5}), (2, {"kl": 0.75}), (1, {"loss": 3})]
    assert (b.name, b.rows) == ("b", [(1, {"kl": "nan"})])


def test_tensorboards_download_is_named_by_its_tag(read):
    run = read("Wall time,Step,Value\n1700000000.5,3,0.25\n", name="run-a-tag-train_loss.csv")
    assert run.items == [(3, {"train_loss": 0.25}, 1700000000.5)]


@pytest.mark.parametrize(
    "stamp", ["1700000000", "1700000000000", "2023-11-14T22:13:20Z", "2023-11-15 03:43:20.000+0530"]
)
def test_times(read, stamp):
    assert read(f"timestamp,step,loss\n{stamp},1,2\n").items == [(1, {"loss": 2}, 1.7e9)]


def test_a_column_with_no_values_is_not_read_as_decimal_commas(read):
    with pytest.raises(LogError, match="no metrics"):
        read("step,loss\n" + "".join(f"{step},\n" for step in range(1, 46)))
