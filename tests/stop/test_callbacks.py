"""The real Trainers of Hugging Face and Lightning, with a tiny model on two ranks."""

import signal

import pytest

from tests.support import free_port, until

pytestmark = pytest.mark.slow

HUGGING_FACE = """
    import time, torch, transformers
    from rdzv_torch.huggingface import RdzvCallback

    config = transformers.GPT2Config(vocab_size=16, n_positions=8, n_embd=8, n_layer=1, n_head=1)
    data = [{"input_ids": torch.arange(8), "labels": torch.arange(8)}] * 64
    arguments = transformers.TrainingArguments(
        "out", max_steps=10**6, save_strategy="no", use_cpu=True, ddp_backend="gloo",
        gradient_accumulation_steps=2, report_to=[], disable_tqdm=True,
    )
    trainer = transformers.Trainer(
        transformers.GPT2LMHeadModel(config), arguments, train_dataset=data,
        callbacks=[callback := RdzvCallback()],
    )
    trainer.train()
    torch.distributed.barrier()
    saved = transformers.trainer_utils.get_last_checkpoint("out").rpartition("-")[2]
    print(f"stopped={callback.stopped} step={trainer.state.global_step} saved={saved};")
"""
LIGHTNING = """
    import lightning, torch
    from rdzv_torch.lightning import RdzvCallback

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, batch):
            return self.layer(batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.01)

    trainer = lightning.Trainer(
        accelerator="cpu", devices=2, strategy="ddp", min_epochs=10**5, max_epochs=10**6,
        accumulate_grad_batches=3, logger=False, enable_progress_bar=False,
        enable_checkpointing=False, callbacks=[callback := RdzvCallback()],
    )
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(600, 4)))
    saved = torch.load("rdzv.ckpt", weights_only=False)["global_step"]
    print(f"stopped={callback.stopped} step={trainer.global_step} saved={saved};")
"""


@pytest.mark.parametrize("source", [HUGGING_FACE, LIGHTNING], ids=["hugging face", "lightning"])
@pytest.mark.long
def test_a_trainer_reports_progress_saves_and_stops(source, processes, start_server):
    server = start_server(lease=9)
    env = {"RDZV_URL": f"rdzv://{server.endpoint}/job", "HF_HUB_OFFLINE": 1, "WORLD_SIZE": 2}
    env |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "LOCAL_WORLD_SIZE": 2}
    env["RDZV_STOP_ON"] = "TERM"
    ranks = [processes.python(source, RANK=rank, LOCAL_RANK=rank, **env) for rank in range(2)]

    def training():
        assert all(rank.running for rank in ranks)
        return [member.progress.step > 0 for member in server.status().members] == [True, True]

    until(training, "both ranks' steps")
    ranks[1].signal(signal.SIGTERM)
    step = until(lambda: (stop := server.status().generation.stop).over and stop).step
    for rank in ranks:
        assert rank.wait() == 0 and f"stopped=True step={step} saved={step};" in rank.out
