import pytest

from stepwatch_server.detect.roles import ROLES, assign

# Each framework's names, by the role that they must get when logged together.
FRAMEWORKS = {
    "TRL GRPO": {
        "policy_loss": "loss, policy_loss",
        "grad_norm": "grad_norm",
        "reference_kl": "kl",
        "mismatch_kl": "sampling/sampling_logp_difference/mean",
        "entropy": "entropy",
        "reward": "reward",
        "reward_component": "rewards/format/mean, rewards/valid_json_reward/mean",
        "reward_std": "reward_std",
        "zero_std_fraction": "frac_reward_zero_std",
        "clip_fraction": "clip_ratio/region_mean, clip_ratio, cispo_clip_ratio",
        "length": "completions/mean_length, completion_length",
        "truncated_fraction": "completions/clipped_ratio",
        "sample_repetition": "samples/completions/repetition",
        "sample_similarity": "samples/completions/similarity",
        "eval_reward": "eval_reward",
        None: "rewards/format/std, clip_ratio/low_mean, completions/max_length, eval_kl, "
        "eval_rewards/format/mean, "
        "sampling/sampling_logp_difference/max, completions/mean_terminated_length, "
        "train_loss, train_runtime",
    },
    "TRL PPO": {
        "policy_loss": "loss/policy_avg",
        "critic_loss": "loss/value_avg",
        "reference_kl": "objective/kl",
        "update_kl": "policy/approxkl_avg",
        "entropy": "policy/entropy_avg",
        "reward": "objective/scores",
        "reward_after_shaping": "objective/rlhf_reward",
        "clip_fraction": "policy/clipfrac_avg",
        "learning_rate": "lr",
        None: "objective/entropy, objective/non_score_reward, val/num_eos_tokens, val/ratio, "
        "val/clipfrac_avg",
    },
    "TRL DPO": {
        "loss": "loss, nll_loss",
        None: "rewards/chosen, rewards/rejected, rewards/margins, rewards/accuracies, logps/chosen",
    },
    "verl": {
        "policy_loss": "actor/pg_loss",
        "critic_loss": "critic/vf_loss",
        "grad_norm": "actor/grad_norm, critic/grad_norm",
        "reference_kl": "actor/kl_loss, actor/reward_kl_penalty",
        "update_kl": "actor/ppo_kl",
        "mismatch_kl": "rollout_corr/kl, rollout_corr/k3_kl, training/rollout_probs_diff_mean",
        "entropy": "actor/entropy, actor/entropy_loss",
        "reward": "critic/score/mean",
        "reward_min": "critic/score/min",
        "reward_after_shaping": "critic/rewards/mean",
        "clip_fraction": "actor/pg_clipfrac",
        "length": "response_length/mean",
        "truncated_fraction": "response_length/clip_ratio",
        "learning_rate": "actor/lr",
        "eval_reward": "val-core/openai/gsm8k/acc/mean@1, val-core/math/reward/mean_at_1",
        "eval_loss": "val/loss",
        "throughput": "perf/throughput",
        None: "actor/kl_coef, actor/reward_kl_penalty_coeff, prompt_length/clip_ratio, critic/returns/mean, "
        "critic/values/mean, critic/vf_clipfrac, actor/pg_clipfrac_lower, timing_s/reward, "
        "critic/rewards/max",
    },
    "OpenRLHF": {
        "policy_loss": "train/policy_loss",
        "critic_loss": "train/critic_loss",
        "grad_norm": "train/actor_grad_norm",
        "reference_kl": "train/kl",
        "update_kl": "train/ppo_kl",
        "mismatch_kl": "train/vllm_kl",
        "entropy": "train/entropy_loss",
        "reward": "train/reward, train/rollout/reward_mean, train/score",
        "reward_after_shaping": "train/return",
        "reward_std": "train/group_reward_std, train/rollout/reward_std",
        "clip_fraction": "train/ppo_clip_ratio",
        "length": "train/rollout/response_length_mean",
        "truncated_fraction": "train/rollout/truncated_rate, train/response_clip_ratio",
        "eval_reward": "eval/eval_aime_pass1",
    },
    "slime": {
        "policy_loss": "train/loss, train/pg_loss",
        "critic_loss": "train/critic-value_loss",
        "grad_norm": "train/grad_norm, train/critic-grad_norm",
        "reference_kl": "train/kl_loss",
        "update_kl": "train/ppo_kl",
        "mismatch_kl": "train/train_rollout_logprob_abs_diff",
        "entropy": "train/entropy_loss, rollout/entropy",
        "reward": "rollout/raw_reward",
        "length": "rollout/response_len/mean",
        "truncated_fraction": "rollout/truncated_ratio",
        "learning_rate": "train/lr-pg_0",
        "eval_reward": "eval/aime",
        None: "train/tis_clipfrac, rollout/zero_std/count_1.0, eval/step, rollout/rewards, rollout/returns",
    },
    "NeMo-RL": {
        "policy_loss": "train/loss",
        "mismatch_kl": "train/gen_kl_error, train/policy_kl_error",
        "reference_kl": "train/kl_penalty",
        "reward": "train/reward",
        "eval_reward": "validation/accuracy",
        "length": "train/mean_gen_tokens_per_sample",
        None: "train/probs_ratio, train/probs_ratio_clamped, train/probs_ratio_clamped_max",
    },
    "TRL RewardTrainer": {"loss": "loss", None: "mean_reward, min_reward, max_reward, margin, accuracy"},
    "Baselines DDPG": {"reward": "rollout/return_history", None: "rollout/return"},
    "Baselines DDPG without a recent return": {"reward": "rollout/return"},
    "SB3 PPO": {
        "policy_loss": "train/policy_gradient_loss, train/loss",
        "critic_loss": "train/value_loss",
        "update_kl": "train/approx_kl",
        "negated_entropy": "train/entropy_loss",
        "reward": "rollout/ep_rew_mean",
        "eval_reward": "eval/mean_reward",
        "clip_fraction": "train/clip_fraction",
        "length": "rollout/ep_len_mean",
        "throughput": "time/fps",
        None: "train/clip_range, train/clip_range_vf, train/std, train/ent_coef, train/ent_coef_loss",
    },
    "SB3 DQN": {"critic_loss": "train/loss", "exploration_rate": "rollout/exploration_rate"},
    "CleanRL": {
        "policy_loss": "losses/policy_loss, losses/actor_loss",
        "critic_loss": "losses/value_loss, losses/td_loss, losses/qf1_loss",
        "update_kl": "losses/approx_kl, losses/old_approx_kl",
        "entropy": "losses/entropy",
        "reward": "charts/episodic_return",
        "eval_reward": "eval/episodic_return",
        "clip_fraction": "losses/clipfrac",
        "q_mean": "losses/q_values, losses/qf1_values",
        "throughput": "charts/SPS",
        None: "losses/alpha, losses/alpha_loss, losses/explained_variance",
    },
    "CleanRL C51": {"critic_loss": "losses/loss", "q_mean": "losses/q_values"},
    "RLlib": {
        "policy_loss": "learners/default_policy/policy_loss, learners/default_policy/total_loss",
        "critic_loss": "learners/default_policy/vf_loss, learners/p0/qf_twin_loss, learners/p0/td_error_mean",
        "grad_norm": "learners/p0/gradients_default_optimizer_global_norm, ray/tune/info/learner/grad_gnorm",
        "update_kl": "learners/default_policy/mean_kl_loss",
        "reward": "ray/tune/env_runners/episode_return_mean",
        "q_mean": "learners/p0/qf_mean",
        "q_max": "learners/p0/qf_max",
        "learning_rate": "learners/p0/default_optimizer_learning_rate",
        None: "learners/p0/curr_kl_coeff, learners/p0/curr_entropy_coeff, info/learner/var_gnorm, config/lr",
    },
    "rlkit": {
        "policy_loss": "trainer/Policy Loss",
        "critic_loss": "trainer/QF1 Loss",
        "negated_entropy": "trainer/Log Pis Mean",
        "reward": "expl/Average Returns, expl/Returns Mean",
        "eval_reward": "eval/Average Returns",
        "q_mean": "trainer/Q1 Predictions Mean, trainer/Y Predictions Mean",
        "q_std": "trainer/Q2 Predictions Std",
        "target_max": "trainer/Q Targets Max",
        None: "trainer/Alpha, trainer/Alpha Loss, trainer/Log Pis Std",
    },
    "Spinning Up": {
        "policy_loss": "LossPi",
        "critic_loss": "LossV, LossQ",
        "update_kl": "KL",
        "negated_entropy": "AverageLogPi",
        "reward": "AverageEpRet",
        "eval_reward": "AverageTestEpRet",
        "clip_fraction": "ClipFrac",
        "q_min": "MinQ1Vals",
        None: "DeltaLossPi, MinVVals, MaxVVals, AverageVVals",
    },
    "Gym Monitor": {"reward": "r", None: "l, t"},
    "d3rlpy": {"q_mean": "value_scale"},
    "Transformers": {
        "loss": "train/loss",
        "eval_loss": "eval/loss",
        None: "train/train_loss, train/total_flos",
    },
    "Lightning": {
        "loss": "train_loss, train_loss_step",
        "eval_loss": "val_loss",
        "learning_rate": "lr-AdamW/pg1",
    },
    "Megatron": {
        "loss": "lm loss",
        "grad_norm": "grad-norm",
        "eval_loss": "lm loss validation",
        "loss_scale": "loss-scale",
        None: "lm loss vs samples, lm loss validation ppl, params-norm, aux_loss, iteration-time",
    },
    "torchtitan": {
        "loss": "loss_metrics/global_avg_loss",
        "eval_loss": "validation_metrics/loss",
        "throughput": "throughput(tps)",
        "gpu_memory": "memory/max_active(GiB)",
        None: "loss_metrics/global_max_loss, time_metrics/data_loading(%)",
    },
    "probes": {
        "reference_kl": "kl",
        "max_log_ratio": "kl/max_log_ratio",
        "log_ratio_limit": "kl/log_ratio_limit",
        "clamp_fraction": "clamp/fraction",
        "q_mean": "q_mean, q/iqn/mean",
        "v_min": "v_min",
        "edge_mass": "c51/edge_mass",
        "target_min": "c51/target_min",
        "support_coverage": "c51/coverage",
        "suggested_v_max": "c51/suggested_v_max",
        "reward_before_shaping": "reward_before_mean",
        "reward_after_shaping": "reward_after_mean",
        "skipped_update": "guard/skipped",
        "skipped_total": "guard/skipped_total",
        "input_scale": "input/scale",
        "gpu_utilization": "gpu/0/utilization",
        "gpu_memory": "gpu/0/memory_used",
        "gpu_temperature": "gpu/0/temperature",
        "gpu_power": "gpu/0/power",
        "gpu_errors": "gpu/7/errors",
        None: "kl/k1, kl/k3, kl/capped_fraction, clamp/low_fraction, clamp/fraction_step_3, "
        "reward_change_mean, "
        "grad/trunk/norm, grad/zero_params, input/drifted_features",
    },
    "home-made supervised": {
        "loss": "Loss/train, training_loss, trainLoss, TRAIN.LOSS, avg-loss, model/loss, "
        "train/cross_entropy, "
        "losses/total, optim/loss, tr_loss",
        "loss_component": "generator_loss, loss/box, recon_loss",
        "eval_loss": "Loss/test, valid_loss, validation/loss",
        "grad_norm": "gradNorm, optim/gradient_norm, gnorm, total_grad_norm, "
        "grad_2.0_norm_total, clip_grad_norm",
        None: "best_val_loss, kl_loss, f1_score, val_f1_score, score_matching_weight, max_grad_norm",
    },
    "other supervised trainers": {
        "loss": "reduced_train_loss, lm-loss-training/lm loss, Train/Samples/train_loss, train_inner/loss, "
        "pretrain/loss, trainloss, metrics/train/LanguageCrossEntropy",
        "loss_component": "train_bpb, train_mse",
        "eval_loss": "valloss",
        "grad_norm": "grad_norm_before_clip, total_norm",
        "throughput": "tok/s",
        None: "val_dice_score, eval/fid_score",
    },
    "TRL reward functions": {
        "reward": "reward",
        "reward_component": "rewards/kl_reward/mean, rewards/raw_format/mean, rewards/q_reward/mean",
        "length": "completions/mean_length",
    },
    "offline RL": {
        "q_mean": "value_scale, Data q-values",
        "eval_reward": "environment, d4rl_normalized_score",
        None: "OOD q-values, trainer/QF1 random values Mean",
    },
    "robotics": {
        "reward": "Train/mean_reward",
        "reward_component": "Episode/rew_tracking_lin_vel, Episode_Reward/feet_air, rollout/success_rate",
        "eval_reward": "eval/success_rate",
        None: "evaluation/env_infos/reward_ctrl Mean, eval/episode_reward_ctrl, episode_intrinsic_reward",
    },
    "success only": {"reward": "train/success_rate"},
    "home-made averages": {
        "reward": "ewma_reward, reward_ma100, reward_rolling_avg, cum_reward, sum_of_rewards, totalreward",
    },
    "home-made RL": {
        "reward": "Mean Reward, avg_return, Episode/Reward, ep_reward, rollouts/mean_reward, avg100_reward, "
        "Train/mean_reward, Environment/Cumulative Reward, env/reward, episode/score, avg_reward_100",
        "eval_reward": "test_return, evaluation/avg_reward",
        "q_mean": "avgQ, Q_value, mean_q, train/q1, critic/q2, agent/q_avg, current_q",
        "q_max": "maxQ, q_values_max",
        "critic_loss": "Loss/value_function, bellman_error, loss",
        "policy_loss": "Loss/surrogate",
        "update_kl": "kl_divergence",
        "entropy": "dist_entropy",
        None: "best_reward, reward_scale, target_entropy",
    },
}


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_names_get_their_roles(framework):
    expected = {name: role for role, names in FRAMEWORKS[framework].items() for name in names.split(", ")}
    for names in (list(expected), list(reversed(expected))):
        roles = assign(names)
        assert {name: roles.get(name) for name in expected} == expected


def test_an_entropy_loss_of_unknown_sign_gets_no_role():
    assert assign(["entropy_loss"]) == {}


def test_overrides_win():
    assert assign(["loss", "j", "kl"], {"j": "reward", "kl": "none"}) == {"loss": "loss", "j": "reward"}


def test_every_role_is_reached_by_some_name():
    reached = {role for roles in FRAMEWORKS.values() for role in roles}
    reached |= set(assign(["v_max", "num_atoms", "suggested_v_min", "reward_max"]).values())
    assert reached >= set(ROLES)
