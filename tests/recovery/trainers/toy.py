"""Gradient descent on one weight, with a checkpoint every ten steps, and a fault at step 35 if asked."""

import json
import math
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import stepwatch

settings = json.loads(sys.argv[1])
launch = stepwatch.recovery()
fault = [*settings["faults"], *[None] * 9][launch.number]
with Path("launches.jsonl").open("a") as record:
    print(
        json.dumps([launch.number, launch.checkpoint and Path(launch.checkpoint).name, launch.onset]),
        file=record,
    )
done, weight = json.loads(Path(launch.checkpoint).read_text()) if launch.checkpoint else (0, 1.0)
folder = Path(f"node-{os.environ.get('RANK', 0)}")
folder.mkdir(exist_ok=True)
os.chdir(folder)

with stepwatch.init(gpu_metrics=False) as run:
    for step in range(done + 1, 61):
        if step == 35 and fault == "crash":
            raise MemoryError("no room for the batch")
        if step == 35 and fault == "hang":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            worker = subprocess.Popen(["sleep", "600"], start_new_session=True)
            Path("worker.pid").write_text(str(worker.pid))
            worker.wait()
        if step == 35 and fault in ("nan", "nan_unheard"):
            weight = math.nan
            Path(settings.get("rotate", "none")).unlink(missing_ok=True)
        weight -= 0.01 * weight
        run.log({"loss": weight**2}, step=step)
        if step % 10 == 0:
            Path(path := f"{launch.number}-{step}.json").write_text(json.dumps([step, weight]))
            run.checkpoint(path)
        if fault == "hang" and step % 5 == 0:
            run.last_good_checkpoint()  # sends a batch, so that the server learns its pace
        while step == 50 and fault in ("nan", "wait") and not (run.should_stop or Path("go").exists()):
            time.sleep(0.02)
        if fault != "nan_unheard" and run.should_stop:
            break
    if fault == "nan_unheard" or not run.stopped_by_rule:
        Path("final.json").write_text(json.dumps(weight))
