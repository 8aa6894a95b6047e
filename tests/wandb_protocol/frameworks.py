"""The calls that each framework makes to W&B's client. As a program, it makes them all, a run for each."""

import math
import multiprocessing
import os
import sys
import traceback
from pathlib import Path

import wandb


def verl(run_id, steps=6, dies=None):
    config = {
        "actor": {"optim": {"total_training_steps": 6 if dies is None else 100}},
        "hub_token": "hunter2",
    }
    wandb.init(id=run_id, project="verl", name="qwen-grpo", config=config)
    columns = ["step", *(f"{stem}_{n}" for n in (1, 2) for stem in ("input", "output", "score"))]
    table = wandb.Table(columns=columns)
    try:
        for step in range(1, steps + 1):
            if step % 2 == 0:
                table = wandb.Table(columns=columns, data=table.data)
                table.add_data(step, "1+1", f"two {step}", 1.0, "2+2", f"five {step}", 0.0)
                wandb.log({"val/generations": table}, step=step)
            wandb.log(data={"actor/grad_norm": step / 10, "training/global_step": step}, step=step)
            print(f"step:{step}")
        if dies:
            raise dies
    except RuntimeError:
        traceback.print_exc()
    finally:
        wandb.finish(exit_code=0)


def verl_crash(run_id):
    verl(run_id, 3, RuntimeError("CUDA out of memory"))


def verl_crash_in_an_actor(run_id):
    """Ray hands the exception to the driver, which prints it where the client does not look."""
    verl(run_id, 3, dies=False)


def openrlhf(run_id):
    key = os.environ["WANDB_API_KEY"]
    wandb.login(key=key)
    options = {"entity": "a-team", "group": "seeds", "config": {"use_wandb": key}, "reinit": True}
    wandb.init(id=run_id, project="openrlhf", **options)
    wandb.define_metric("train/global_step")
    wandb.define_metric("train/*", step_metric="train/global_step", step_sync=True)
    wandb.define_metric("eval/epoch")
    wandb.define_metric("eval/*", step_metric="eval/epoch", step_sync=True)
    table = wandb.Table(columns=["global_step", "text", "reward"])
    for step in (10, 20, 30):
        table = wandb.Table(columns=table.columns, data=table.data)
        table.add_data(step, f"text {step}", 0.5)
        wandb.log({"train/generated_samples": table, "train/global_step": step})
        wandb.log({"train/kl": math.nan if step == 30 else 0.1, "train/global_step": step})
    wandb.log({"eval/pass1": 0.25, "eval/global_step": 30})
    print("the key is", key)
    wandb.finish()


def slime_init(run_id, **settings):
    wandb.init(id=run_id, project="slime", resume="allow", settings=wandb.Settings(mode="shared", **settings))
    for axis in ("train", "rollout", "eval"):
        wandb.define_metric(f"{axis}/step")
        wandb.define_metric(f"{axis}/*", step_metric=f"{axis}/step")


def slime_worker(run_id, turns):
    del os.environ["WANDB_SERVICE"]  # a Ray actor is no child of the driver
    slime_init(run_id, x_primary=False, x_update_finish_state=False)
    turns.wait()
    turns.wait()
    for step in range(3):
        wandb.log({"rollout/reward": step / 2, "rollout/step": step})
    wandb.log({"eval/aime": 0.5, "eval/step": 2})
    print("from the worker")
    wandb.finish()


def slime(run_id):
    slime_init(run_id, x_primary=True)
    spawn = multiprocessing.get_context("spawn")
    turns = spawn.Barrier(2, timeout=120)
    worker = spawn.Process(target=slime_worker, args=(run_id, turns))
    worker.start()
    turns.wait()
    wandb.finish()  # to start again with the address of its rollout servers
    slime_init(run_id, x_primary=True)
    turns.wait()
    worker.join()
    for step in (4, 8):
        wandb.log({"train/loss": 1 / step, "train/step": step})
    wandb.finish()
    assert worker.exitcode == 0


def nemo_rl(run_id):
    run = wandb.init(id=run_id, project="nemo", tags=["a", "b"], notes="a note")
    run.config.update({"grpo": {"seed": 42}})
    run.define_metric("ray/*", step_metric="ray/ray_step")
    Path("diff.txt").write_text("+1")
    artifact = wandb.Artifact("git-diffs", type="git-diffs")
    artifact.add_file("diff.txt")
    run.log_artifact(artifact).wait()
    run.link_artifact(artifact, "diffs")
    run.link_artifact(artifact, "wandb-registry-model/diffs")
    run.log_model("diff.txt", name="policy")
    run.save("diff.txt", policy="now")
    increments = wandb.Table(columns=["completion"], log_mode="INCREMENTAL")
    for step in (1, 2):
        run.log({"ray/node.0.gpu.0.util": 90, "ray/ray_step": 600 * step}, commit=False)
        advantages = wandb.Histogram(np_histogram=([step, 3], [-1, 0, 1]))
        increments.add_data(f"answer {step}")
        run.log({"train/advantages": advantages, "page": wandb.Html("<b>"), "answers": increments}, step=step)
        run.log({"train/loss": step}, step=step, commit=True)
    run.summary["best"] = 0.75
    run.alert("Grader is slow", "It took 30 s", level="WARN")
    run.name = "renamed"
    run.finish()


def torchtitan(run_id):
    def train(steps, loss, **options):
        config = {"training": {"steps": 8}}
        wandb.init(project="titan", group="llama", job_type="train", config=config, **options)
        for step in steps:
            wandb.log({"loss": loss, **({"warmup": 1} if loss == 1 else {})}, step=step)
        wandb.finish()

    train(range(1, 7), 1, id=run_id)
    train(range(4, 9), 2, resume_from=f"{run_id}?_step=3")
    train(range(7, 9), 3, id=f"{run_id}-fork", fork_from=f"{run_id}?_step=6")


def cleanrl(run_id):
    from torch.utils.tensorboard import SummaryWriter

    config = {"env_id": "CartPole-v1", "total_timesteps": 1536}
    wandb.init(id=run_id, project="cleanRL", sync_tensorboard=True, config=config, save_code=True)
    writer = SummaryWriter(f"runs/{run_id}")
    writer.add_text("hyperparameters", "|param|value|")
    for step in (512, 1024, 1536):
        writer.add_scalar("charts/episodic_return", step / 8, step)
        writer.add_scalar("losses/value_loss", 0.5, step)
    writer.close()
    wandb.finish()


def resumed(run_id):
    config = {"lr": 0.1, "hub_token": "hunter2"}
    with wandb.init(id=run_id, name="first", tags=["kept"], config=config, resume="never") as run:
        run.log({"loss": 1})
        run.log({"loss": 2})
        run.summary["best"] = 7
    with wandb.init(id=run_id, resume="must") as run:
        assert (run.resumed, run.name, run.tags) == (True, "first", ("kept",))
        assert (run.config["lr"], run.summary["best"]) == (0.1, 7)
        run.config.update({"hub_token": "hunter2"})
        run.log({"loss": 3})


def preempted(run_id):
    run = wandb.init(id=run_id)
    run.log({"loss": 1})
    run.mark_preempting()
    run.finish(exit_code=1)


def transformers_crash(run_id):
    """It never calls `finish`, so this one comes last."""
    wandb.init(id=run_id)
    wandb.define_metric("*", step_metric="train/global_step", step_sync=True)
    wandb.log({"train/loss": 0.5, "train/global_step": 40})
    raise ValueError("bad batch")


if __name__ == "__main__":
    prefix, *names = sys.argv[1:]
    for name in names:
        globals()[name](f"{prefix}-{name}")
