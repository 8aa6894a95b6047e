"""Runs for the dashboard to show."""

import math

from tests.support.server import new_id

OVERFLOW_STEP = 150


def wobble(step):
    return 0.05 * math.sin(1.7 * step)


def healthy_rows(steps):
    return [
        (
            step,
            {"reward": 0.5 + wobble(step), "kl": 0.1 + wobble(step + 1), "grad_norm": 1 + wobble(step + 2)},
        )
        for step in steps
    ]


def overflow_rows():
    """The gradients turn NaN while the KL is still finite."""
    rows = healthy_rows(range(200))
    for _, metrics in rows[OVERFLOW_STEP:]:
        metrics["grad_norm"] = math.nan
    return rows


def add_run(server, rows=(), **fields):
    run_id = new_id()
    server.api.put(f"/runs/{run_id}", json=fields).raise_for_status()
    if rows:
        server.log(run_id, rows)
    return run_id


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)
