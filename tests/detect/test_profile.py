import pytest

from tests.detect.cases import LOSS
from tests.detect.runs import fed, judge, rows, switch


@pytest.mark.parametrize(
    ("names", "profile"),
    [
        ("loss grad_norm", "supervised"),
        ("loss kl", "supervised"),
        ("loss entropy eval_loss", "supervised"),
        ("charts/episodic_return losses/approx_kl losses/value_loss", "on_policy"),
        ("charts/episodic_return losses/q_values losses/td_loss", "value_based"),
        ("rollout/ep_rew_mean rollout/exploration_rate train/loss", "value_based"),
        ("loss reward kl completions/mean_length", "llm_rl"),
        ("critic/score/mean response_length/mean", "llm_rl"),
    ],
)
def test_the_profile_follows_from_all_of_a_runs_roles(names, profile):
    assert fed(rows(1, dict.fromkeys(names.split(), 1.0))).profile == profile


@pytest.mark.parametrize("extra", ["kl", "entropy", "eval/mean_reward", "kl_penalty"])
def test_no_single_column_switches_off_the_divergence_of_a_loss(extra):
    findings = judge(rows(300, {"loss": switch(200, LOSS, 50.0), extra: 0.1}))
    assert [(found.rule, found.severity) for found in findings] == [("divergence", "critical")]


def test_a_tag_overrides_the_profile():
    run = rows(200, {"loss": switch(120, LOSS, 8.0)})
    assert judge(run) != []
    assert judge(run, tags=["profile=on_policy"]) == []
