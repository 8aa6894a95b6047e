"""No request that Schemathesis derives from the OpenAPI spec, valid or not, gets a 5xx."""

import copy
import json
import math
import random

import pytest
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

from tests.support.server import new_id

ENDLESS = "GET /api/v1/events"


def fill(server, slack):
    """Things for requests to name, since a random id only ever meets a 404. Gives path parameters."""
    server.log("known", [(step, {"loss": 1.0 if step < 30 else math.nan}) for step in range(60)])
    channel = server.api.post("/channels", json={"name": "known", "url": slack.url}).json()
    [incident, *_] = server.get("/incidents", run="known")["incidents"]
    return {"run_id": "known", "channel_id": channel["id"], "incident_id": incident["id"]}


def aim(case, known, slack):
    """Keep the server's own requests on the stand-in, and sometimes name what exists."""
    if isinstance(case.body, dict) and isinstance(case.body.get("url"), str):
        case.body["url"] = slack.url
    if known and case.method != "DELETE":
        case.path_parameters = {name: known.get(name, value) for name, value in case.path_parameters.items()}
        for name, value in (("metric", "loss"), ("run", "known")):
            if name in case.query:
                case.query[name] = value


@pytest.mark.parametrize(
    "examples", [3, pytest.param(150, marks=[pytest.mark.long, pytest.mark.timeout(3600)])]
)
def test_no_request_is_a_server_error(start_server, postgres, tmp_path, slack, examples):
    # Should a generated webhook URL get past `aim`, the proxy setting still sends it to the stand-in.
    proxies = {f"{kind}_proxy": f"http://127.0.0.1:{slack.port}" for kind in ("http", "https", "all")}
    proxies["no_proxy"] = f"127.0.0.1:{slack.port}"
    proxies |= {name.upper(): value for name, value in proxies.items()}
    servers = [start_server(db=db, wait=False, **proxies) for db in (None, postgres.new_database())]
    for server in servers:
        server.wait_until_up()
    # The same on both, and making the cases costs far more than sending them.
    [known, _] = [fill(server, slack) for server in servers]
    schema = schemathesis.openapi.from_url(f"{servers[0].url}/openapi.json")
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) > 30

    failures, accepted = {}, set()
    for operation in operations:
        if operation.label == ENDLESS:
            continue

        @settings(max_examples=2 * examples, phases=[Phase.generate], database=None)
        @given(st.one_of([operation.as_strategy(mode) for mode in GenerationMode]), st.booleans())
        def send(case, name_what_exists):
            aim(case, known if name_what_exists else {}, slack)
            for server in servers:
                reply = case.call(base_url=server.url, timeout=60)
                if reply.status_code < 300:
                    accepted.add(case.operation.label)
                elif reply.status_code >= 500:
                    failures[case.operation.label, server.db] = case.as_curl_command()

        send()
    assert failures == {}, [server.log_path.read_text()[-3000:] for server in servers]
    assert len(accepted) > len(operations) / 2, "the requests get past validation"


ODD = [None, True, 0, -1, 2**70, 1e308, math.nan, math.inf, "", "loss", "(", "\0", "\ud800", [], [1], {}]


def places(tree):
    """Every container and key in a tree of dicts and lists."""
    keys = list(tree) if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else []
    return [place for key in keys for place in [(tree, key), *places(tree[key])]]


def test_no_damaged_rule_is_a_server_error(server):
    """The spec leaves a rule's shape open, so Schemathesis seldom makes one that is nearly right."""
    run_id = new_id()
    server.log(
        run_id,
        [(step, dict.fromkeys(["loss", "kl", "grad_norm", "reward"], 1.2**step)) for step in range(60)],
    )
    own = {"when": {"type": "threshold", "metric": "loss", "above": 0.5, "for": 2}, "scope": {"project": "x"}}
    definitions = [own, *(rule["definition"] for rule in server.get("/rules")["rules"])]
    chance = random.Random(0)
    statuses = set()
    for _ in range(300):
        rule = copy.deepcopy(chance.choice(definitions))
        container, key = chance.choice(places(rule))
        container[key] = chance.choice(ODD)
        reply = server.api.post("/rules/backtest", content=json.dumps({"rule": rule, "runs": [run_id]}))
        assert reply.status_code in (200, 422), rule
        statuses.add(reply.status_code)
    assert statuses == {200, 422}
