import pytest
import torch

from lightning_uwdet import Optimization, ProgressiveFreezing, load

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize(
    ("optimizer", "precision"), [("muon", "bf16-mixed"), ("adamw", "16-mixed"), ("musgd", "bf16-mixed")]
)
def test_training_with_freezing_gives_a_model_that_predicts_alike_on_a_cpu(fit, trained_run, optimizer, precision):
    module = {"weights": trained_run / "best.ckpt", "optimization": Optimization(optimizer)}
    trainer = fit(module, accelerator="cuda", precision=precision, max_epochs=3, callbacks=[ProgressiveFreezing()])
    path, image = trainer.checkpoint_callback.best_model_path, trainer.datamodule.split("val").images[0].path
    on_gpu, on_cpu = (load(path, score_threshold=0, device=device)(image) for device in ("cuda", "cpu"))
    assert on_gpu.scores[0] == pytest.approx(on_cpu.scores[0], rel=0.02)


@pytest.mark.parametrize("arch", ["uwdet-n", "yolo26n"])
def test_a_step_never_waits_for_the_gpu(fit, arch):
    trainer = fit({"arch": arch}, accelerator="cuda")
    module, batch = trainer.lightning_module.cuda(), next(iter(trainer.train_dataloader)).to(torch.device("cuda"))
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss, _ = module._loss(module._run(batch.images), batch)
        loss.backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


def test_compiled_training_follows_eager_training(fit):
    options = {"accelerator": "cuda", "max_epochs": 4, "accumulate_grad_batches": 2}
    losses = [fit({"compile": compile}, **options).callback_metrics["train/loss"].item() for compile in (False, True)]
    assert losses[1] == pytest.approx(losses[0], rel=0.1)
