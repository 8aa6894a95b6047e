"""Samples, histograms and console lines, as the REST API takes them."""

import json


def post(server, run, *items, **sender):
    reply = server.api.post(f"/runs/{run}/media", content=json.dumps({"items": items, **sender}))
    assert reply.is_success, reply.text
    return reply.json()["stored"]


def table(step, rows, name="completions", **more):
    return {"kind": "samples", "name": name, "step": step, "rows": rows, **more}


def bins(step, edges, counts, **more):
    return {"kind": "histogram", "name": "advantages", "step": step, "edges": edges, "counts": counts, **more}


def lines(texts, **more):
    return {"kind": "console", "lines": texts, **more}


def said(*texts):
    return [{"completion": text} for text in texts]


def rows_at(server, run, **params):
    return server.get(f"/runs/{run}/samples", **params)["rows"]
