"""What describes a run, and whose word on it stands."""

import uuid

from tests.support.commands import bearer, make_token


def put(server, run_id, **fields):
    reply = server.api.put(f"/runs/{run_id}", json=fields)
    assert reply.is_success, reply.text
    return reply.json()


def patch(server, run_id, **fields):
    reply = server.api.patch(f"/runs/{run_id}", json=fields)
    assert reply.is_success, reply.text
    return reply.json()


def test_what_a_person_has_changed_survives_a_resume(each_server, run_id):
    trainer = {"name": "a", "project": "p", "group": "g", "owner": "ada", "tags": ["t"]}
    put(each_server, run_id, launch="first", **trainer, roles={"x": "loss", "y": "loss"})
    person = {"name": "best so far", "project": "p", "group": "", "tags": ["keep"]}
    patch(each_server, run_id, **person, role_changes={"x": None})

    trainer |= {"project": "q", "owner": "bo"}
    run = put(each_server, run_id, launch="second", **trainer, roles={"x": "loss", "y": "reward"})
    assert [run[field] for field in trainer] == ["best so far", "q", None, "bo", ["keep"]]
    assert run["role_overrides"] == {"y": "reward"}


def test_a_run_with_a_made_up_id_is_named_after_its_settings_until_someone_names_it(server):
    run_id = uuid.uuid4().hex[:12]
    short = run_id[:4]
    assert put(server, run_id, environment={"command": "python rl/train.py --x"})["name"] == f"train {short}"
    config = {"algorithm": "PPO", "env": "ALE/Pong-v5", "learning_rate": 3e-4, "seed": 0}
    assert put(server, run_id, config=config)["name"] == f"PPO Pong-v5 lr 0.0003 seed 0 {short}"
    put(server, run_id, name="mine")
    assert put(server, run_id, config={"seed": 1})["name"] == "mine"
    assert put(server, f"exp-{run_id}", config=config)["name"] == f"exp-{run_id}"


def test_a_change_of_one_role_leaves_the_others(server, run_id):
    put(server, run_id)
    patch(server, run_id, role_changes={"x": "loss"})
    both = patch(server, run_id, role_changes={"y": "reward"})
    assert both["role_overrides"] == {"x": "loss", "y": "reward"}
    assert patch(server, run_id, roles={"z": "none"})["role_overrides"] == {"z": "none"}


def test_a_run_is_judged_once_it_logs_something_that_a_rule_can_read(server, run_id):
    server.log(run_id, [(0, {"zork": 1})])
    assert server.get(f"/runs/{run_id}")["judged"] is False
    assert patch(server, run_id, role_changes={"zork": "loss"})["judged"] is True
    assert patch(server, run_id, role_changes={"zork": None})["judged"] is False
    server.log(run_id, [(1, {"loss": 1})])
    assert server.get(f"/runs/{run_id}")["judged"] is True


def test_a_run_that_names_no_owner_belongs_to_its_user(server, run_id):
    assert put(server, run_id, environment={"user": "ada"})["owner"] == "ada"
    assert put(server, run_id, environment={"user": "root"})["owner"] == "ada"
    assert put(server, run_id, owner="team-a")["owner"] == "team-a"


def test_an_ingest_token_owns_its_runs_and_reads_nothing_of_them(start_server, tmp_path):
    ingest = bearer(make_token(tmp_path / "stepwatch.db", "cluster", "ingest"))
    server = start_server(STEPWATCH_TOKEN="admin-secret-admin-secret")
    reply = server.api.put("/runs/a", json={"notes": "private"}, headers=ingest)
    assert reply.json() == {"id": "a", "status": "running"}
    assert server.get("/runs/a")["owner"] == "cluster"
