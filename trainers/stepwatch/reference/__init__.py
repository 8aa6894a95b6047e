"""Small GRPO, DQN, C51 and PPO trainers that really learn, and really fail when set up to.

Each module has a `Config` and a `train(config)`. `scenarios` names the settings worth running.
"""
