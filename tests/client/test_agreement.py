"""Ranks as objects that take turns at a real store, in any order. Real processes are in test_ranks.py."""

import random
from types import SimpleNamespace

import pytest
from torch.distributed import HashStore

from stepwatch.client import agreement
from stepwatch.client.control import Control, Together
from stepwatch.client.notices import Notices


@pytest.fixture
def job(monkeypatch):
    """`job(n)` launches n ranks. Launches share a store, as torchrun's restarts do."""
    store = HashStore()
    monkeypatch.setattr(agreement, "_WAIT_SECONDS", 0)

    class Rank:
        def __init__(self, rank, size):
            self.control, self.saves, self.stops, self.step = Control(Notices()), [], [], 0
            self._together = Together(self.control, "test")
            self.group = SimpleNamespace(
                get_rank=lambda: rank,
                get_world_size=lambda: size,
                distributed_c10d=SimpleNamespace(_get_default_store=lambda: store),
            )

        def hear(self, action, request_id=1):
            self.control.receive([{"id": (action, request_id), "action": action, "reason": "told to"}])

        def train(self, steps=1):
            monkeypatch.setattr(agreement, "process_group", lambda: self.group)
            for _ in range(steps):
                self.step += 1
                self.saves += [self.step] * self._together.checkpoint()
                self.stops += [self.step] * self._together.stop()

    return lambda size: [Rank(rank, size) for rank in range(size)]


def train_in_step(ranks, steps):
    for _ in range(steps):
        for rank in ranks:
            rank.train()


@pytest.mark.parametrize("seed", range(40))
def test_ranks_act_at_the_same_step_in_any_order_and_after_any_earlier_launch(job, seed):
    rng = random.Random(seed)
    size = rng.randint(2, 5)
    earlier = job(size)
    for rank in rng.sample(earlier, rng.randint(0, size)) * rng.randint(1, 3):
        rank.hear(rng.choice(["stop", "checkpoint"]))
        rank.train(rng.randint(1, 3))

    ranks = job(size)
    for number, action in enumerate(["checkpoint", "checkpoint", "stop"]):
        listeners = [ranks[0], *rng.sample(ranks, rng.randint(0, size))]
        for _ in range(40):
            if listeners and rng.random() < 0.3:
                listeners.pop().hear(action, number)
            rng.choice(ranks).train(rng.randint(1, 4))
        ranks[0].hear(action, number)
        for rank in ranks:
            rank.train(max(each.step for each in ranks) - rank.step)
        train_in_step(ranks, 5)
        assert bool(ranks[0].stops) == (action == "stop")

    assert len(ranks[0].saves) == 2
    assert all((rank.saves, rank.stops) == (ranks[0].saves, ranks[0].stops) for rank in ranks)
    assert {rank.control.stop.reason for rank in ranks} == {"told to"}


def test_a_rank_that_asks_alone_trains_on_and_says_why(job, monkeypatch, warnings):
    monkeypatch.setattr(agreement, "_OVERDUE_SECONDS", 0)
    alone, _ = job(2)
    alone.hear("stop")
    alone.hear("checkpoint")
    alone.train(30)
    assert (alone.stops, alone.saves, alone.control.stop_heeded) == ([], [], False)
    assert len(warnings("on every rank")) == 1


def test_a_store_that_has_gone_does_not_raise(job, warnings):
    def gone():
        raise RuntimeError("Connection was likely closed")

    rank, _ = job(2)
    rank.group.distributed_c10d._get_default_store = gone
    rank.train(2)
    rank.hear("stop")
    rank.train()
    assert (rank.stops, len(warnings("other ranks"))) == ([3], 1)
