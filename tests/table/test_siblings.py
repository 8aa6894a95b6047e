"""A seed that falls far behind the other seeds of its setting."""

import numpy as np
import pytest

from stepwatch_server.detect.siblings import SeedCurve, judge
from tests.support.server import new_id
from tests.support.waiting import wait_for

STEPS = np.arange(200.0)


def learning(final, *, start=10, takes_off=0, noise=3, seed=0, steps=STEPS):
    rise = 1 - np.exp(-np.maximum(steps - takes_off, 0) / 40)
    return SeedCurve(
        steps, start + (final - start) * rise + np.random.default_rng(seed).normal(0, noise, len(steps))
    )


def warns(own, *others, rises=True, **options):
    return isinstance(judge(own, others, share=0.25, rises=rises, **options), tuple)


def ever_warns(own, *others, **options):
    return any(warns(SeedCurve(own.steps[:n], own.values[:n]), *others, **options) for n in range(0, 201, 3))


@pytest.mark.parametrize("start", [0, 10, 20])
def test_a_dead_seed_warns_and_its_siblings_do_not(start):
    dead, good, best = (learning(final, start=start, seed=final) for final in (20, 92, 125))
    assert warns(dead, good, best)
    assert not ever_warns(good, dead, best)
    assert not ever_warns(best, dead, good)


def test_a_loss_that_does_not_fall_and_a_negative_reward_that_does_not_rise():
    falling = [learning(2, start=7, noise=0.1, seed=seed) for seed in (1, 2)]
    assert warns(learning(6.8, start=7, noise=0.1), *falling, rises=False)
    assert not warns(learning(1, start=7, noise=0.1), *falling, rises=False)
    assert warns(learning(-1150, start=-1200), learning(-200, start=-1200), learning(-150, start=-1200))


def test_seeds_are_compared_at_equal_steps():
    ahead = [learning(100, seed=seed, steps=np.arange(0, 2000.0, 3)) for seed in (1, 2)]
    assert not ever_warns(learning(100), *ahead)
    verdict, step = judge(
        learning(10, steps=np.arange(2000.0)), [learning(90), learning(110)], share=0.25, rises=True
    )
    assert (step, verdict.evidence["level"]) == (199, pytest.approx(10, abs=1))


def test_what_says_nothing():
    dead, good = learning(10), learning(100)
    assert not warns(dead, good), "one sibling may be the lucky one"
    assert not warns(dead, good, good, total_steps=10_000), "it is too early"
    late = [learning(100, takes_off=step) for step in (120, 100, 100)]
    assert not ever_warns(*late), "it only takes off later"
    for seed in range(20):
        assert not ever_warns(*(learning(0, start=0, seed=3 * seed + i) for i in range(3))), "it is noise"


def test_the_server_warns_the_dead_seed_of_a_setting_until_it_recovers_or_the_rule_is_off(each_server):
    server, project = each_server, new_id()

    def log(run_id, curve):
        server.log(run_id, [(int(step), {"reward": value}) for step, value in zip(*curve, strict=True)])

    def add(final, seed, lr=1e-3, **fields):
        run_id = new_id()
        config = {"seed": seed, "lr": lr, "output_dir": f"/runs/{run_id}", "note": f"ppo-seed{seed}"}
        server.api.put(f"/runs/{run_id}", json={"project": project, "config": config, **fields})
        log(run_id, learning(final, seed=seed))
        return run_id

    def warned():
        return {alert["run"] for alert in firing()}

    def firing():
        return server.get("/alerts", project=project, rule="behind_siblings", state="firing")["alerts"]

    add(20, seed=4, lr=1e-6), add(20, seed=5, group="another experiment")
    dead, _, _ = add(20, seed=1), add(92, seed=2), add(125, seed=3)
    [alert] = wait_for(firing)
    assert (alert["run"], alert["severity"], alert["metric"]) == (dead, "warning", "reward")
    assert f"is about {learning(20, seed=1).values[133:].mean():.3g}, beside 9" in alert["message"]
    server.api.put(f"/runs/{dead}", json={"status": "finished"})
    assert server.get(f"/runs/{dead}")["health"] == "warning"

    try:
        off = {"enabled": False, "scope": {"project": project}}
        server.api.put("/rules/behind_siblings", json=off).raise_for_status()
        wait_for(lambda: not warned())
    finally:
        server.api.delete("/rules/behind_siblings")
    server.api.put(f"/runs/{dead}", json={"status": "running"})
    wait_for(lambda: warned() == {dead})
    log(dead, learning(100, start=100, steps=STEPS + 200))
    log(add(100, seed=6), learning(100, start=100, steps=STEPS + 200))
    log(add(100, seed=7), learning(100, start=100, steps=STEPS + 200))
    wait_for(lambda: not warned())
