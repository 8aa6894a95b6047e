import logging
from pathlib import Path

import pytest
from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import (
    LlamaConfig,
    LlamaForCausalLM,
    PreTrainedTokenizerFast,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)
from trl import GRPOConfig, GRPOTrainer, RLOOConfig, RLOOTrainer

import stepwatch
from stepwatch.integrations.transformers import StepwatchCallback
from tests.support.client import attempts, events, points, snippet
from tests.support.media import rows_at
from tests.support.waiting import wait_for

WORDS = ["<pad>", "<eos>", *"abcdef"]
QUIET = {"use_cpu": True, "report_to": "none", "disable_tqdm": True, "logging_steps": 1, "output_dir": "out"}
SAMPLING = {"num_generations": 2, "per_device_train_batch_size": 4, "max_completion_length": 4}
SAMPLING |= {"save_strategy": "no", "bf16": False}
DATASET = [{"input_ids": [2, 3, 4, 5], "labels": [2, 3, 4, 5]}] * 8


def tiny_model():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=len(WORDS), pad_token_id=0, eos_token_id=1, **sizes))


def trainer_with(*callbacks, **settings):
    args = TrainingArguments(**{**QUIET, "max_steps": 4, "save_strategy": "no", **settings})
    return Trainer(tiny_model(), args, train_dataset=DATASET, eval_dataset=DATASET, callbacks=list(callbacks))


class AtSteps(TrainerCallback):
    def __init__(self, actions):
        self.actions = actions

    def on_step_begin(self, args, state, control, **kwargs):
        self.actions.get(state.global_step + 1, lambda: None)()


def run_snippet(heading, **names):
    exec(snippet("integrations.md", heading), names)
    trainer = names["trainer"]
    return trainer, next(
        c for c in trainer.callback_handler.callbacks if isinstance(c, StepwatchCallback)
    ).run


def logged(trainer, metric):
    return [(row["step"], row[metric]) for row in trainer.state.log_history if metric in row]


def test_the_documented_line_reports_config_metrics_and_checkpoints(live):
    args = TrainingArguments(**QUIET, max_steps=4, save_steps=2, run_name="tiny", hub_token="hush")
    trainer, run = run_snippet("Transformers", model=tiny_model(), args=args, dataset=DATASET)

    stored = live.get(f"/runs/{run.id}")
    assert (stored["name"], stored["project"], stored["status"]) == ("tiny", "sft", "finished")
    assert (stored["step"], stored["total_steps"]) == (4, 4)
    assert (stored["config"]["max_steps"], stored["config"]["model"]["hidden_size"]) == (4, 8)
    assert "hush" not in str(stored)
    assert points(live, run.id, "loss") == logged(trainer, "loss") != []
    saved = events(live, run.id, "checkpoint")
    assert [event["step"] for event in saved] == [2, 4]
    assert all(Path(event["text"], "trainer_state.json").exists() for event in saved)


def tiny_tokenizer():
    core = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, unk_token="<pad>"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    return PreTrainedTokenizerFast(tokenizer_object=core, pad_token="<pad>", eos_token="<eos>")


def test_the_documented_grpo_run_gets_its_roles(live):
    tiny_model().save_pretrained("base")  # the trainer loads its reference model from a path
    trainer, run = run_snippet(
        "TRL",
        model="base",
        reward=lambda completions, **rest: [float(text.count("a")) for text in completions],
        args=GRPOConfig(**QUIET, **SAMPLING, max_steps=3, beta=0.04),
        dataset=Dataset.from_dict({"prompt": ["a b", "c d"] * 4}),
        tokenizer=tiny_tokenizer(),
    )

    for metric in ("reward", "kl", "grad_norm"):
        assert points(live, run.id, metric) == logged(trainer, metric)
        assert len(logged(trainer, metric)) == 3
    roles = {metric["name"]: metric["role"] for metric in live.get(f"/runs/{run.id}/metrics")["metrics"]}
    assert (roles["reward"], roles["kl"]) == ("reward", "reference_kl")
    assert live.get(f"/runs/{run.id}")["config"]["beta"] == 0.04


@pytest.mark.parametrize(("kind", "config"), [(GRPOTrainer, GRPOConfig), (RLOOTrainer, RLOOConfig)])
def test_completions_are_recorded_once_with_each_reward_and_apart_from_evaluations(live, kind, config):
    written = []

    def vowels(completions, **rest):
        written.append(completions)
        return [float(text.count("a")) for text in completions]

    def brevity(completions, **rest):
        return [-float(len(text)) for text in completions]

    evaluation = {"eval_strategy": "steps", "eval_steps": 3, "per_device_eval_batch_size": 2}
    settings = {**QUIET, **SAMPLING, **evaluation, "logging_steps": 2, "max_steps": 4, "beta": 0.0}
    trainer = kind(
        tiny_model(),
        reward_funcs=[vowels, brevity],
        args=config(**settings, reward_weights=[1, 0.5]),
        train_dataset=Dataset.from_dict({"prompt": ["a b", "c d"] * 4}),
        eval_dataset=Dataset.from_dict({"prompt": ["e f"]}),
        processing_class=tiny_tokenizer(),
        callbacks=[callback := StepwatchCallback()],
    )
    trainer.train()

    for name, step, batch in [("completions", 2, 1), ("eval_completions", 3, 3), ("completions", 4, 4)]:
        rows = rows_at(live, callback.run.id, name=name, step=step)
        assert [row["completion"] for row in rows] == written[batch]
        assert all(row["reward"] == row["vowels"] + row["brevity"] / 2 for row in rows)
        assert sum(row["advantage"] for row in rows) == pytest.approx(0, abs=1e-4)
        assert ({row["prompt"] for row in rows} == {"e f"}) == (name == "eval_completions")


def test_resuming_continues_the_run_and_a_fresh_start_does_not(live):
    first, resumed, fresh = (StepwatchCallback() for _ in range(3))
    trainer_with(first, save_strategy="steps", save_steps=2).train()
    trainer_with(resumed, max_steps=5).train(resume_from_checkpoint="out/checkpoint-2")
    trainer_with(fresh, max_steps=1).train()

    assert first.run.id == resumed.run.id != fresh.run.id
    assert [attempt["first_step"] for attempt in attempts(live, first.run.id)] == [1, 3]
    assert [step for step, _ in points(live, first.run.id, "loss")] == [1, 2, 3, 4, 5]


def test_an_evaluation_after_training_joins_the_finished_run(live):
    callback = StepwatchCallback(config={"max_steps": "mine"})
    trainer = trainer_with(callback)
    trainer.train()
    loss = trainer.evaluate()["eval_loss"]
    callback.run.finish()

    assert points(live, callback.run.id, "eval_loss") == [(4, loss)]
    assert len(attempts(live, callback.run.id)) == 1
    stored = live.get(f"/runs/{callback.run.id}")
    assert (stored["status"], stored["config"]["max_steps"]) == ("finished", "mine")


def test_requests_save_and_stop(live, request_of):
    callback = StepwatchCallback()
    asking = AtSteps(
        {2: lambda: request_of(callback.run, "checkpoint"), 4: lambda: request_of(callback.run, "stop")}
    )
    trainer = trainer_with(callback, asking, max_steps=50)
    trainer.train()

    assert trainer.state.global_step == 4
    assert [path.name for path in Path("out").iterdir()] == ["checkpoint-2"]
    assert live.get(f"/runs/{callback.run.id}")["status"] == "stopped"


def test_a_users_own_run_stays_open_and_records_a_failure(live):
    with pytest.raises(ZeroDivisionError), stepwatch.init() as run:  # noqa: PT012
        trainer_with(StepwatchCallback(run), max_steps=1).train()
        wait_for(lambda: points(live, run.id, "train_loss"))
        assert live.get(f"/runs/{run.id}")["status"] == "running"
        trainer_with(StepwatchCallback(run), AtSteps({2: lambda: 1 / 0})).train()
    assert live.get(f"/runs/{run.id}")["status"] == "failed"


def test_an_error_inside_the_callback_is_one_warning(monkeypatch, caplog):
    def broken(**options):
        raise OSError("no threads left")

    callback = StepwatchCallback()
    monkeypatch.setattr("stepwatch.integrations._session.init", broken)
    trainer = trainer_with(callback)
    with caplog.at_level(logging.WARNING, "stepwatch"):
        trainer.train()
    assert trainer.state.global_step == 4
    assert sum("on_log failed" in record.getMessage() for record in caplog.records) == 1


@pytest.mark.parametrize(("arguments", "options"), [((), {"projct": "x"}), (("grpo",), {})])
def test_a_mistaken_option_fails_before_training(arguments, options):
    with pytest.raises(TypeError, match="proj"):
        StepwatchCallback(*arguments, **options)
