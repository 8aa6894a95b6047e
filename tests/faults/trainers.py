"""Eight trainers in one process, each with a client of its own. They log until standard input closes."""

import math
import random
import sys
import threading

import stepwatch

RUN_IDS = [f"trainer-{number}" for number in range(8)]
STEPS_PER_SECOND = 40
CYCLE = 240
NAN_STEPS = 30


def metrics(seed, number, step):
    """Six of the trainers have a NaN loss for a stretch of each cycle, each at a time of its own."""
    noise = random.Random(f"{seed} {number} {step}")
    values = {
        "loss": noise.gauss(1, 0.05),
        "grad_norm": noise.gauss(2, 0.1),
        "reward": noise.gauss(0.5, 0.05),
    }
    if number < 6 and 0 <= step % CYCLE - 20 * (number + 1) < NAN_STEPS:
        values["loss"] = math.nan
    if step % 25 == 0:
        values["eval_loss"] = noise.gauss(1, 0.01)
    return values


def main(seed):
    runs = [stepwatch.init(id=run_id, gpu_metrics=False) for run_id in RUN_IDS]
    told_to_stop = threading.Event()
    threading.Thread(target=lambda: (sys.stdin.read(), told_to_stop.set()), daemon=True).start()
    step = 0
    while step < CYCLE or not told_to_stop.is_set():
        for number, run in enumerate(runs):
            run.log(metrics(seed, number, step), step=step)
        step += 1
        told_to_stop.wait(1 / STEPS_PER_SECOND)
    for run in runs:
        run.finish()
    print(step)


if __name__ == "__main__":
    main(int(sys.argv[1]))
