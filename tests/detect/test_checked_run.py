import tracemalloc

from stepwatch.logs import Restart, RunLog
from stepwatch.wire import Row
from stepwatch_server.cli.checked_run import CheckedRun
from stepwatch_server.detect.context import RunContext
from stepwatch_server.detect.rules import RuleSet
from tests.detect.cases import LOSS
from tests.detect.runs import NAN, judge, rows, switch


def check(items):
    run = CheckedRun(RunLog("log", "run", rows=iter(items)), RuleSet.builtin(), RunContext())
    run.stash.close()
    return run.engine.findings()


def test_a_restart_supersedes_the_failure_that_it_rolled_back():
    broken = rows(100, {"loss": switch(80, LOSS, NAN), "grad_norm": 1.0})
    resumed = rows(150, {"loss": LOSS, "grad_norm": 1.0})[70:]
    assert check([*broken, Restart(), *resumed]) == []
    assert check([*broken, Restart(), *resumed[25:]])[0].onset_step == 80


def test_a_purge_supersedes_metrics_that_the_new_attempt_has_not_logged():
    broken = rows(100, {"loss": LOSS, "q_mean": switch(80, 1.0, NAN)})
    resumed = rows(150, {"loss": LOSS})[70:]
    assert check([*broken, Restart(), *resumed]) != []
    assert check([*broken, Restart(71), *resumed]) == []


def test_rows_out_of_order_are_judged_in_step_order():
    run = rows(200, {"loss": switch(150, LOSS, 9.0)})
    assert check(run[::-1]) == judge(run) != []


def test_a_longer_log_takes_no_more_memory():
    def peak(steps):
        tracemalloc.start()
        try:
            check(Row(step, {"x": step / 7}) for step in range(steps))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(50_000) < 1.5 * peak(5_000)
