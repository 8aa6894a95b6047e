"""Each scenario shows what `stepwatch train --list` says of it, as judged by the built-in rules."""

import math
from dataclasses import asdict
from statistics import mean

import pytest
import torch

import stepwatch
from stepwatch import probes, wire
from stepwatch.reference.scenarios import SCENARIOS
from stepwatch_server.detect.context import RunContext
from stepwatch_server.detect.engine import Engine
from stepwatch_server.detect.rules import RuleSet
from tests.support.server import new_id
from tests.support.slack import Slack

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


class Outcome:
    """Trains a scenario with itself as the run, and then has the rules judge the rows."""

    should_stop = should_checkpoint = False

    def __init__(self, name, **settings):
        self.rows, self.annotations = [], {}
        self.config = SCENARIOS[name].config(**settings)
        self.model = SCENARIOS[name].train(self.config, self)
        engine = Engine(RuleSet.builtin(), RunContext(config=asdict(self.config)))
        engine.feed(wire.frames_of(self.rows))
        self.findings = engine.findings()

    def log(self, metrics, step):
        self.rows.append(wire.Row(step, {name: float(value) for name, value in metrics.items()}))

    def annotate(self, text, step):
        self.annotations[step] = text

    def series(self, metric):
        return [row.metrics[metric] for row in self.rows if metric in row.metrics]

    def alerts(self, rule=None, severity=None):
        return [f for f in self.findings if rule in (None, f.rule) and severity in (None, f.severity)]

    def first_overflow(self):
        return next(row for row in self.rows if not math.isfinite(row.metrics["grad_norm"]))

    def weights_are_finite(self):
        return all(parameter.isfinite().all() for parameter in self.model.parameters())


def variants(**shortened):
    """A shortened run for the quick suite; whole ones, on three seeds and on a GPU, for the long suite."""
    return pytest.mark.parametrize(
        "settings",
        [
            pytest.param(shortened, id="shortened"),
            *(pytest.param({"seed": seed}, id=f"seed {seed}", marks=pytest.mark.long) for seed in range(3)),
            pytest.param({"device": "cuda"}, id="cuda", marks=[pytest.mark.long, needs_cuda]),
        ],
    )


@variants(steps=100)
@pytest.mark.parametrize(
    ("name", "reward", "gain"),
    [
        ("grpo-healthy", "reward_before_mean", 0.1),
        ("dqn-healthy", "episode_return", 2),
        ("c51-healthy", "episode_return", 2),
        ("ppo-healthy", "episode_return", 4),
    ],
)
def test_a_healthy_run_learns_and_raises_no_alarm(name, reward, gain, settings):
    outcome = Outcome(name, **settings)
    rewards = outcome.series(reward)
    assert mean(rewards[-5:]) > mean(rewards[:5]) + gain
    assert outcome.alerts(severity="critical") + outcome.alerts(severity="warning") == []


@variants(steps=130, learning_rate=1e-2)
def test_grpo_k3_overflow_warns_before_the_first_nan_and_then_turns_critical(settings):
    outcome = Outcome("grpo-k3-overflow", **settings)
    step, metrics, _ = outcome.first_overflow()

    assert math.isfinite(metrics["loss"])
    assert metrics["kl"] < 1
    assert metrics["kl/max_log_ratio"] > metrics["kl/log_ratio_limit"]
    assert not outcome.weights_are_finite()
    assert any(alert.fired_step < step for alert in outcome.alerts("kl_overflow"))
    assert outcome.alerts("kl_overflow", "critical")
    assert all(alert.step >= step for alert in outcome.alerts(severity="critical"))


@variants(steps=130, learning_rate=1e-2)
def test_grpo_k3_guarded_meets_the_same_fault_and_keeps_its_weights(settings):
    outcome = Outcome("grpo-k3-guarded", **settings)
    assert outcome.first_overflow().metrics["guard/skipped"] == 1
    assert outcome.weights_are_finite()
    assert mean(outcome.series("reward_before_mean")[-5:]) > 0.9
    assert outcome.alerts("kl_overflow")


def test_the_bounded_k3_alone_cures_the_overflow():
    outcome = Outcome("grpo-k3-overflow", steps=130, learning_rate=1e-2, bounded_k3=True)
    assert max(outcome.series("kl/max_log_ratio")) > outcome.series("kl/log_ratio_limit")[0]
    assert outcome.weights_are_finite()


@variants(steps=150, reasoning_step=50, learning_rate=6e-3)
def test_grpo_reward_hack_pages_and_its_samples_show_the_hack(server, settings):
    scenario = SCENARIOS["grpo-reward-hack"]
    with Slack() as slack:
        channel = {
            "name": "hack",
            "url": slack.url,
            "projects": [project := new_id()],
            "include_samples": True,
        }
        channel_id = server.api.post("/channels", json=channel).json()["id"]
        with stepwatch.init(project=project, url=server.url, gpu_metrics=False) as run:
            scenario.train(config := scenario.config(**settings), run)
        assert run.id in slack.wait_for(1)[0]["text"]
        server.api.delete(f"/channels/{channel_id}")

    [incident] = [
        one for one in server.get("/incidents", run=run.id)["incidents"] if one["severity"] == "critical"
    ]
    critical = [alert["rule"] for alert in incident["alerts"] if alert["severity"] == "critical"]
    assert critical[0] == "reward_hacking"
    assert "degenerate_text" in critical
    assert incident["onset_step"] > config.reasoning_step
    contrast = server.get(f"/runs/{run.id}/samples/contrast", onset=incident["onset_step"])
    assert [row["completion"] for row in contrast["after"]["rows"]] == [" ".join(["because"] * 6)] * 3
    assert contrast["before"]["rows"][1]["accuracy"] > 0.6


@variants(steps=150)
def test_dqn_q_explosion_is_critical_divergence_on_q(settings):
    outcome = Outcome("dqn-q-explosion", **settings)
    largest_possible = outcome.config.max_abs_reward / (1 - outcome.config.gamma)
    assert outcome.series("q_mean")[-1] > largest_possible
    on_q = [alert for alert in outcome.alerts("divergence", "critical") if alert.metric.startswith("q")]
    assert on_q
    assert all(alert.step > outcome.config.mse_warmup_steps for alert in on_q)


@variants(steps=160, rescale_step=80)
def test_dqn_gradients_collapse_after_the_rewards_are_rescaled(settings):
    outcome = Outcome("dqn-gradient-collapse", **settings)
    collapses = outcome.alerts("gradient_collapse")
    assert collapses
    assert all(alert.fired_step >= outcome.config.rescale_step for alert in collapses)
    assert "divided" in outcome.annotations[outcome.config.rescale_step]


@variants(steps=130, rescale_step=60)
def test_c51_bounds_mismatch_turns_critical_after_the_change_of_scale_and_stays(settings):
    outcome = Outcome("c51-bounds-mismatch", **settings)
    assert all(alert.fired_step >= outcome.config.rescale_step for alert in outcome.alerts("bounds_mismatch"))
    assert [alert.resolved_step for alert in outcome.alerts("bounds_mismatch", "critical")] == [None]


@variants(steps=200, rescale_step=50, adapt_step=100)
def test_c51_adaptive_bounds_restore_coverage_and_resolve_the_alert(settings):
    outcome = Outcome("c51-adaptive-bounds", **settings)
    assert outcome.alerts("bounds_mismatch", "critical")
    assert all(
        (alert.resolved_step or 0) >= outcome.config.adapt_step for alert in outcome.alerts("bounds_mismatch")
    )
    assert [alert for alert in outcome.alerts(severity="critical") if alert.resolved_step is None] == []
    assert min(outcome.series("c51/coverage")[-20:]) > 0.9
    assert probes.gradient_faults(outcome.model) == ([], [], [])


@variants(steps=100, noise_decay_steps=60)
def test_ppo_clamp_binding_warns_with_its_fraction(settings):
    outcome = Outcome("ppo-clamp-binding", **settings)
    assert mean(outcome.series("clamp/high_fraction")[-20:]) == pytest.approx(0.93, abs=0.02)
    [warning] = [alert for alert in outcome.alerts(severity="warning") if alert.metric.startswith("clamp/")]
    assert "%" in warning.message
    assert outcome.alerts(severity="critical") == []


@pytest.mark.parametrize("name", ["grpo-healthy", "dqn-healthy", "c51-healthy", "ppo-healthy"])
def test_a_trainer_resumes_from_the_checkpoint_of_a_recovery_and_overwrites_none(name, tmp_path, monkeypatch):
    class Saving(Outcome):
        def checkpoint(self, path, step):
            pass

    settings = {"steps": 3, "checkpoint_dir": str(tmp_path)}
    settings |= {"supervised_steps": 1} if name.startswith("grpo") else {}
    first = Saving(name, **settings)
    saved = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setenv("STEPWATCH_RECOVERY", "1")
    monkeypatch.setenv("STEPWATCH_RESUME_FROM", str(tmp_path / "step-2.pt"))
    assert [row.step for row in Saving(name, **settings).rows] == [3]
    assert {path: path.read_bytes() for path in saved} == saved

    monkeypatch.setenv("STEPWATCH_RESUME_FROM", str(tmp_path / "step-3.pt"))
    torch.testing.assert_close(Saving(name, **settings).model.state_dict(), first.model.state_dict())
