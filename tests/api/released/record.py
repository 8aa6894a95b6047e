"""Writes down what a client sends, for `test_released_clients.py`. Run it for each release, with a server up:

PYTHONPATH=RELEASE/trainers python tests/api/released/record.py > tests/api/released/VERSION.jsonl
"""

import base64
import json
import math
import os
import signal
import subprocess
import sys
import time

import stepwatch
from stepwatch.client.transport import Transport

ENVIRONMENT = {"host": "node-1", "rank": 0, "command": "python train.py"}


def writing_down(send):
    def recorded(self, method, path, body, content_type):
        shown = (
            {"json": json.loads(body)}
            if "json" in content_type
            else {"base64": base64.b64encode(body).decode()}
        )
        if "environment" in shown.get("json", {}):
            shown["json"]["environment"] = ENVIRONMENT  # and not this machine's
        request = {"stage": sys.argv[1], "method": method, "path": path, "type": content_type, **shown}
        print(json.dumps(request), flush=True)
        return send(self, method, path, body, content_type)

    return recorded


def train(stage):
    Transport.send = writing_down(Transport.send)
    run = stepwatch.init("grpo", "first", "recorded", {"lr": 0.1}, ["a"], 1000, {"objective": "loss"})
    first = {"crash": 0, "sigterm": 20, "finish": 30}[stage]
    for step in range(first, 1000 if stage == "finish" else first + 30):
        run.log({"objective": math.nan if stage == "crash" and step >= 25 else 1.0}, step=step)
    run.checkpoint(f"/ckpt/{first + 10}", step=first + 10)
    time.sleep(0.5)
    if stage == "crash":
        raise RuntimeError("CUDA out of memory")
    if stage == "sigterm":
        os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    if sys.argv[1:]:
        train(sys.argv[1])
    else:
        for name in ("crash", "sigterm", "finish"):
            subprocess.run([sys.executable, __file__, name], check=False)
