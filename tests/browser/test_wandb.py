"""Real TRL, reporting to W&B as the docs show, read in the browser by the link that the client prints."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.browser.runs import button
from tests.support.client import points, snippet
from tests.support.server import new_id
from tests.support.wandb import Client, standing

SETUP = """
import json
from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

words = ["<pad>", "<eos>", "because", "so", "and", "one", "two"]
core = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, unk_token="<pad>"))
core.pre_tokenizer = pre_tokenizers.Whitespace()
tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, pad_token="<pad>", eos_token="<eos>")
sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
model = LlamaForCausalLM(LlamaConfig(vocab_size=len(words), pad_token_id=0, eos_token_id=1, **sizes))
dataset = Dataset.from_dict({"prompt": ["one and", "two so"] * 4})
settings = dict(
    output_dir="out", use_cpu=True, bf16=False, save_strategy="no", logging_steps=1, max_steps=3, seed=1,
    num_generations=2, per_device_train_batch_size=4, max_completion_length=8,
)

def reward(completions, **rest):
    with open("last.json", "w") as file:
        json.dump(completions, file)
    return [float(text.count("because")) for text in completions]
"""


@pytest.mark.long
def test_trls_completions_are_on_the_run_page(page, server, tmp_path):
    run_id = new_id()
    output = Client(tmp_path).run(server.url, SETUP + snippet("wandb.md", "TRL"), WANDB_RUN_ID=run_id)
    assert [step for step, _ in points(server, run_id, "train/reward")] == [1, 2, 3]
    assert standing(server, run_id)[0] == "finished"

    page.goto(re.search(rf"http://\S+/runs/{run_id}", output)[0])
    button(page, "Samples").click()
    written = json.loads((tmp_path / "last.json").read_text())
    expect(page.locator("td.output")).to_have_count(len(written))
    shown = [cell.strip() for cell in page.locator("td.output").all_inner_texts()]
    assert any(written)
    assert sorted(filter(None, written)) == sorted(text for text in shown if text in written and text)
    assert server.get(f"/runs/{run_id}/samples/steps")["steps"] == [1, 2, 3]
