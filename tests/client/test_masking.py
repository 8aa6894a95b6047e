import pytest

from stepwatch.client.masking import Masker, is_secret
from tests.support.client import cli, run_script
from tests.support.server import new_id

SECRET_NAMES = (
    "token hub_token HF_TOKEN api_key apiKey --api-key wandb.key WANDB_API_KEY db_password client_secret"
)
SECRET_NAMES += " AWS_SECRET_ACCESS_KEY use_auth_token slack_webhook webhook_url Authorization"
PLAIN_NAMES = (
    "tokenizer max_new_tokens eos_token pad_token_id additional_special_tokens key reward_key step_key"
)
PLAIN_NAMES += " prompt_key author monkey loss_per_token token_level_loss PWD pass_at_k secretary"


@pytest.mark.parametrize("name", SECRET_NAMES.split())
def test_these_names_hold_secrets(name):
    assert is_secret(name, "abc")
    assert not is_secret(name, None)
    assert not is_secret(name, False)


@pytest.mark.parametrize("name", PLAIN_NAMES.split())
def test_these_names_do_not(name):
    assert not is_secret(name, "abc")


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("postgresql://me:p@ss@db/x", "postgresql://me:***@db/x"),
        ("https://h/x?seed=1&access_token=abc&b=2", "https://h/x?seed=1&access_token=***&b=2"),
        ('{"lr": 1, "api_key": "a b"}', '{"lr": 1, "api_key": ***}'),
        ("Client(name='x', password='y')", "Client(name='x', password=***)"),
        ("uses hf_" + "a" * 30 + " here", "uses *** here"),
        (f"--use_wandb sw_{'0a' * 32} or sw_{'aB-' * 14}c", "--use_wandb *** or ***"),
        ("Authorization: Bearer abcdefgh123", "Authorization: *** ***"),
        ("https://hooks.slack.com/services/T0/B0/x", "https://hooks.slack.com/***"),
        ("http://host:8000/a@b task-based eos_token=</s>", "http://host:8000/a@b task-based eos_token=</s>"),
    ],
)
def test_secrets_inside_text(text, masked):
    assert Masker().text(text) == masked


def test_secrets_on_a_command_line():
    given = "train.py --hf-token abc --api-key=def +hub.token=ghi --max-tokens 5 --use-auth --lr 1"
    masked = "train.py --hf-token *** --api-key=*** +hub.token=*** --max-tokens 5 --use-auth --lr 1"
    assert Masker().command(given.split()) == masked


def test_no_secret_reaches_the_spool_or_the_server(live, relay, tmp_path, spool_root):
    relay.always((401, {}, b"{}"))
    run_id = new_id()
    source = """
        import os, sys, stepwatch
        config = {"lr": 0.1, "hub": {"token": "hush-1"}, "harmless_name": os.environ["MY_SERVICE_TOKEN"]}
        run = stepwatch.init(id=sys.argv[1], config={**config, "argv": sys.argv}, token="hush-token-5")
        run.update_config({"db": "postgresql://me:hush-4@db/x"})
        run.annotate("signed in with hush-token-5")
        raise RuntimeError("denied: " + os.environ["MY_SERVICE_TOKEN"])
    """
    url = relay.url.replace("//", "//me:hush-6@")
    variables = {"MY_SERVICE_TOKEN": "hush-from-env-2", "STEPWATCH_URL": url}
    _, errors = run_script(tmp_path, source, run_id, "--password", "hush-3", expect=1, **variables)
    spooled = b"".join(path.read_bytes() for path in spool_root.glob("*/*.spool"))
    assert b"denied" in spooled
    assert b"hush" not in spooled
    assert "hush-6" not in errors

    cli("sync", "--url", live.url)
    config = live.get(f"/runs/{run_id}")["config"]
    assert (config["lr"], config["hub"], config["harmless_name"]) == (0.1, {"token": "***"}, "***")
