"""A Lightning job whose learning rate blows it up from step 25, until it has been rolled back."""

import time

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import stepwatch
from stepwatch.integrations.lightning import StepwatchCallback


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, inputs):
        if self.global_step >= 25 and not stepwatch.recovery().number:
            self.optimizers().param_groups[0]["lr"] = 1e30
            time.sleep(0.2 * (self.global_step > 30))  # so that it is stopped well before its end
        loss = (self.layer(inputs) - inputs.sum(1, keepdim=True)).square().mean()
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.02)


saver = ModelCheckpoint("out", "{step}", every_n_train_steps=10, save_top_k=-1)
trainer = lightning.Trainer(
    max_steps=150,
    log_every_n_steps=1,
    logger=False,
    enable_progress_bar=False,
    callbacks=[saver, StepwatchCallback(gpu_metrics=False)],
)
loader = torch.utils.data.DataLoader(torch.randn(32 * 200, 4), batch_size=32)
trainer.fit(Regression(), loader, ckpt_path=stepwatch.recovery().checkpoint)
trainer.save_checkpoint(f"final-{stepwatch.recovery().number}.ckpt")
