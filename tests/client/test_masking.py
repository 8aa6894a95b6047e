import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwatch.client.masking import Masker, is_secret, mask_setting
from tests.support.client import cli, run_script
from tests.support.server import new_id

SECRET_NAMES = (
    "token hub_token HF_TOKEN api_key apiKey --api-key wandb.key WANDB_API_KEY db_password client_secret"
)
SECRET_NAMES += " AWS_SECRET_ACCESS_KEY use_auth_token slack_webhook webhook_url Authorization"
SECRET_NAMES += " db_pass smtpPass GEMINI_KEY gemini_key NEW_VENDOR_KEY token_hf key_openai GITHUB_PAT"
PLAIN_NAMES = (
    "tokenizer max_new_tokens eos_token pad_token_id additional_special_tokens key reward_key step_key"
)
PLAIN_NAMES += " prompt_key author monkey loss_per_token token_level_loss PWD pass_at_k secretary"
PLAIN_NAMES += " forward_pass pass_rate token_type key_dim CACHE_KEY KEY answer_key input_keys"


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
        ("git+https://abc123@github.com/o/r.git@main", "git+https://***@github.com/o/r.git@main"),
        ("https://abc123:x-oauth-basic@h/", "https://***@h/"),
        (
            "https://b.s3/k?X-Amz-Expires=9&X-Amz-Signature=ab12",
            "https://b.s3/k?X-Amz-Expires=9&X-Amz-Signature=***",
        ),
        ("https://a.blob/c?sv=2024&sig=a%2Bb&sp=r", "https://a.blob/c?sv=2024&sig=***&sp=r"),
        ("https://cdn/x?Expires=1&Signature=a~b_", "https://cdn/x?Expires=1&Signature=***"),
        ("curl -H 'Authorization: Basic dTpw' h", "curl -H 'Authorization: *** ***' h"),
        ("{'Authorization': 'Basic dTpw'}", "{'Authorization': ***}"),
        ("curl -u me:hush h; docker run -u 1000:1000", "curl -u me:*** h; docker run -u 1000:1000"),
        ("Cookie: a=1; sid=hush", "Cookie: ***"),
        ("vllm serve --api-key hush --max-tokens 5", "vllm serve --api-key *** --max-tokens 5"),
        ("Command '['x', '--hf-token', 'hush']' died", "Command '['x', '--hf-token', ***]' died"),
        ('[{"name": "WANDB_API_KEY", "value": "hush"}]', '[{"name": "WANDB_API_KEY", "value": ***}]'),
        ("- name: HF_TOKEN\n  value: hush", "- name: HF_TOKEN\n  value: ***"),
        ("--use-auth --lr 1 ssh://git@host/r", "--use-auth --lr 1 ssh://git@host/r"),
        ("http://host:8000/a@b task-based eos_token=</s>", "http://host:8000/a@b task-based eos_token=</s>"),
    ],
)
def test_secrets_inside_text(text, masked):
    assert Masker().text(text) == masked


def test_a_key_of_an_unknown_owner_is_told_by_its_look():
    assert is_secret("judge_key", "9fK2mQ7xLp0aZ4vB8nR1")
    assert not is_secret("judge_key", "llama3_70b_instruct_score")
    assert not is_secret("git_commit", "9f2c47d1e0ab9f2c47d1e0ab")


def test_secrets_at_any_depth_of_a_setting():
    env = [
        {"name": "WANDB_API_KEY", "value": "hush"},
        {"Key": "DB_PASS", "Value": 1234},
        ["HF_TOKEN", "hush"],
    ]
    plain = [{"name": "SEED", "value": "1"}, ["token", "sequence"], ["--max-tokens", "5"]]
    assert mask_setting("job", {"env": env, "plain": plain}) == {
        "env": [
            {"name": "WANDB_API_KEY", "value": "***"},
            {"Key": "DB_PASS", "Value": "***"},
            ["HF_TOKEN", "***"],
        ],
        "plain": plain,
    }


@settings(max_examples=60)
@given(st.sampled_from(SECRET_NAMES.split()), st.text("abcXYZ019_+/", max_size=900))
def test_a_named_secret_is_masked_whole_however_it_is_written(name, rest):
    secret, name = f"hush{rest}hush", name.lstrip("-")
    for text in (
        f"x --{name} {secret} y",
        f"{name}={secret} x",
        json.dumps({name: f"a {secret}"}),
        repr({"name": name, "value": secret}),
    ):
        assert "hush" not in Masker().text(text)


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
