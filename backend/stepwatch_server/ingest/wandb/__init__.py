"""What W&B's client sends, as runs, attempts, points and media. `api/wandb` speaks the protocol itself."""
