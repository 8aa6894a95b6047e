"""Ranks report apart, so their batches reach the rules in any order."""

from itertools import permutations

import pytest

from stepwatch.wire import frames_of
from stepwatch_server.detect.engine import Engine
from stepwatch_server.detect.rules import RuleSet
from tests.detect.cases import LOSS
from tests.detect.runs import NAN, rows, switch

BUILTIN = RuleSet.builtin()
STEPS = 100


def pages(curves_of, order, batch):
    """The critical findings after each batch, when the ranks take turns in this order."""
    engine = Engine(BUILTIN)
    runs = {rank: rows(STEPS, curves_of(rank), seed=rank) for rank in order}
    seen = []
    for start in range(0, STEPS, batch):
        for rank in order:
            engine.feed(frames_of(runs[rank][start : start + batch]), rank)
            seen.append([found for found in engine.findings() if found.severity == "critical"])
    return seen


def blamed(findings):
    return {(found.metric, found.rank, found.onset_step) for found in findings if found.rank is not None}


in_any_order = pytest.mark.parametrize("order", list(permutations(range(3))), ids=str)
in_any_batches = pytest.mark.parametrize("batch", [1, 25, STEPS])


@in_any_order
@in_any_batches
@pytest.mark.parametrize("culprit", [0, 2])
def test_under_a_guard_only_the_rank_with_the_bad_loss_is_ever_blamed(order, batch, culprit):
    def curves_of(rank):
        loss = switch(30, 1.0, NAN) if rank == culprit else 1.0
        return {"loss": loss, "grad_norm": switch(30, 1.0, NAN), "guard/skipped": switch(30, 0, 1)}

    seen = pages(curves_of, order, batch)
    assert blamed(seen[-1]) == {("loss", culprit, 30)}
    assert all(blamed(findings) <= {("loss", culprit, 30)} for findings in seen)


@in_any_order
@in_any_batches
@pytest.mark.parametrize("culprit", [0, 2])
def test_without_a_guard_only_the_rank_that_spoiled_the_weights_is_ever_blamed(order, batch, culprit):
    def curves_of(rank):
        return {"loss": switch(30 if rank == culprit else 31, 1.0, NAN), "grad_norm": switch(30, 1.0, NAN)}

    seen = pages(curves_of, order, batch)
    assert blamed(seen[-1]) == {("loss", culprit, 30)}
    assert all(blamed(findings) <= {("loss", culprit, 30)} for findings in seen)


@in_any_order
@in_any_batches
def test_a_gradient_that_all_ranks_share_blames_none(order, batch):
    [found] = pages(lambda rank: {"loss": 1.0, "grad_norm": switch(30, 1.0, NAN)}, order, batch)[-1]
    assert (found.metric, found.rank, found.onset_step) == ("grad_norm", None, 30)


@in_any_order
@in_any_batches
def test_a_gradient_that_one_rank_alone_has_blames_it(order, batch):
    def curves_of(rank):
        return {"loss": 1.0, "grad_norm": switch(30, 1.0, NAN) if rank == 2 else 1.0}

    assert blamed(pages(curves_of, order, batch)[-1]) == {("grad_norm", 2, 30)}


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_the_rank_that_went_nonfinite_first_is_named(order):
    by_rank = {0: rows(30, {"loss": switch(22, 1.0, NAN)}), 1: rows(30, {"loss": switch(20, 1.0, NAN)})}
    engine = Engine(BUILTIN)
    for rank in order:
        engine.feed(frames_of(by_rank[rank]), rank)
    (found,) = engine.findings()
    assert (found.severity, found.rank, found.onset_step) == ("critical", 1, 20)
    assert found.message.startswith("On rank 1")


def test_a_gpu_error_on_any_rank_is_named():
    engine = Engine(BUILTIN)
    for rank in range(100):
        engine.feed(frames_of(rows(9, {"gpu/0/errors": switch(5, 0, int(rank == 97))})), rank)
    assert [(found.rule, found.rank, found.step) for found in engine.findings()] == [("gpu_errors", 97, 5)]


def test_trends_follow_the_lowest_rank_that_logs_a_metric():
    engine = Engine(BUILTIN)
    engine.feed(frames_of(rows(5, {"loss": LOSS})), 3)
    engine.feed(frames_of(rows(100, {"loss": LOSS})), 2)
    engine.feed(frames_of(rows(100, {"loss": switch(50, LOSS, 99.0)})[5:]), 3)
    assert engine.findings() == []
    assert not engine.saw_late_points
    assert engine.feed(frames_of(rows(120, {"loss": 99.0})[100:]), 2)[0].rule == "divergence"
