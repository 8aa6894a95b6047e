"""A tiny Transformers job whose learning rate blows it up from step 25, until it has been rolled back."""

import time

from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainerCallback, TrainingArguments

import stepwatch
from stepwatch.integrations.transformers import StepwatchCallback


class Fault(TrainerCallback):
    def on_step_begin(self, args, state, control, optimizer, **_):
        if state.global_step >= 24 and not stepwatch.recovery().number:
            optimizer.param_groups[0]["lr"] = 1e38
        if state.global_step >= 30 and not stepwatch.recovery().number:
            time.sleep(0.2)  # as slow as a real step, so that it is stopped well before its end


sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
args = TrainingArguments(
    "out",
    use_cpu=True,
    report_to="none",
    disable_tqdm=True,
    max_steps=150,
    learning_rate=0.02,
    logging_steps=1,
    logging_nan_inf_filter=False,
    save_steps=10,
)
trainer = Trainer(
    LlamaForCausalLM(LlamaConfig(vocab_size=8, pad_token_id=0, eos_token_id=1, **sizes)),
    args,
    train_dataset=[{"input_ids": [2, 3, 4, 5], "labels": [2, 3, 4, 5]}] * 64,
    callbacks=[Fault(), StepwatchCallback(gpu_metrics=False)],
)
trainer.train(resume_from_checkpoint=stepwatch.recovery().checkpoint)
trainer.save_model(f"final-{stepwatch.recovery().number}")
