"""W&B's protocol: enough that unchanged code can point WANDB_BASE_URL at Stepwatch.

Its client raises into the training loop at an answer that it does not expect, stops streaming for good at a
refusal, and holds up the exit while it retries. So these routes refuse as little as they can.
"""

from fastapi import FastAPI

from stepwatch_server.api.wandb import files, links, queries


def install(app: FastAPI) -> None:
    for module in (files, queries, links):
        app.include_router(module.router, include_in_schema=False)
