import sys

import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback, ModelCheckpoint

from lightning_uwdet import DetectionModule, Optimization, UwdetError, load
from lightning_uwdet.nn.model_files import read_model

SLOW_AVERAGE = Optimization(average_decay=0.9, average_ramp_steps=0)


def on_batch(function):
    return LambdaCallback(on_train_batch_start=lambda trainer, module, batch, _: function(trainer, module, batch))


def test_two_models_with_one_seed_see_the_same_batches_and_epochs_differ(fit):
    seen = []
    for arch in ("uwdet-n", "yolo26n"):
        fit({"arch": arch}, max_epochs=2, callbacks=[on_batch(lambda _, __, batch: seen.append(batch.images))])
    assert torch.equal(torch.cat(seen[:4]), torch.cat(seen[4:]))
    assert len(torch.cat(seen[:4]).flatten(1).unique(dim=0)) == 32


@pytest.mark.parametrize(
    ("optimizer", "options"),
    [
        ("sgd", {"accumulate_grad_batches": 2}),
        ("adamw", {"precision": "bf16-mixed"}),
        ("musgd", {"gradient_clip_val": 1.0}),
        ("muon", {"num_sanity_val_steps": 1}),
    ],
)
def test_every_optimizer_trains_on_a_stock_trainer(fit, optimizer, options):
    first = {}
    note = LambdaCallback(on_train_start=lambda _, module: first.update(module.network.fused().state_dict()))
    trainer = fit({"optimization": Optimization(optimizer)}, callbacks=[note], **options)
    last = trainer.lightning_module.network.fused().state_dict()
    assert not any(torch.equal(first[name], last[name]) for name in first if name.startswith("neck"))
    assert {"train/loss", "val/loss", "val/map", "val/map50", "val/f1", "val/ap/fish"} <= set(trainer.callback_metrics)


def test_gradients_are_clipped_by_default(fit):
    norms = []

    def note(_, module, *__):
        norms.append(torch.nn.utils.get_total_norm([weight.grad for weight in module.network.parameters()]))

    fit({"arch": "yolo11n", "optimization": Optimization("adamw")}, callbacks=[LambdaCallback(on_train_batch_end=note)])
    assert norms == pytest.approx([10, 10], rel=1e-3)


def test_checkpoints_tests_and_the_module_all_get_the_averaged_weights(fit):
    raw = {}
    note = LambdaCallback(
        on_train_end=lambda _, m: raw.update({k: v.clone() for k, v in m.network.state_dict().items()})
    )
    saver = ModelCheckpoint(save_weights_only=True)
    trainer = fit({"optimization": SLOW_AVERAGE}, callbacks=[saver, note])
    validated, stored = trainer.callback_metrics["val/loss"].item(), read_model(saver.best_model_path).weights
    name = "neck.lateral_p3.conv.weight"
    assert not torch.equal(stored[name], raw[name])
    assert torch.equal(stored[name], trainer.lightning_module.network.state_dict()[name])
    again = trainer.validate(datamodule=trainer.datamodule, ckpt_path=saver.best_model_path, verbose=False)
    assert again[0]["val/loss"] == pytest.approx(validated)


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_checkpoint(fit, tmp_path):
    def poison(trainer, module, _):
        if trainer.current_epoch == 1:
            module.network.neck.lateral_p3.conv.weight.data.fill_(float("nan"))

    with pytest.raises(UwdetError, match="loss is not finite in epoch 2"):
        fit(max_epochs=3, callbacks=[on_batch(poison), ModelCheckpoint(tmp_path, "last")])
    assert all(values.isfinite().all() for values in read_model(tmp_path / "last.ckpt").weights.values())


def test_a_time_budget_anneals_the_rate_and_closes_mosaic(fit, monkeypatch):
    moments = []
    monkeypatch.setattr("pytorch_lightning.callbacks.Timer.time_elapsed", lambda *_: 3.0 * len(moments))

    def note(trainer, module, *_):
        moments.append((module.rate, next(iter(trainer.train_dataloader.sampler)).progress))

    fit(
        max_epochs=None,
        max_time={"seconds": 60},
        limit_val_batches=0,
        callbacks=[LambdaCallback(on_train_batch_end=note)],
    )
    rates, progress = zip(*moments, strict=True)
    assert progress == pytest.approx([step / 20 for step in range(20)])
    assert max(rates) > 0.8 * Optimization().learning_rate
    assert rates[-1] < 0.15 * max(rates)


def test_a_reload_needs_neither_the_starting_weights_nor_what_the_file_would_import(fit, trained_run, tmp_path):
    start = tmp_path / "start.ckpt"
    start.write_bytes((trained_run / "best.ckpt").read_bytes())
    settings = {"arch": "yolo11n", "weights": start, "blocks": {"context": "cbam"}}
    path = fit(settings).checkpoint_callback.best_model_path
    start.unlink()
    assert fit(settings, ckpt_path=path, max_epochs=2).global_step == 4
    checkpoint = torch.load(fit({"arch": "yolo11n"}).checkpoint_callback.best_model_path, weights_only=True)
    checkpoint["hyper_parameters"]["_instantiator"] = "antigravity.fly"
    torch.save(checkpoint, start)
    assert DetectionModule.load_from_checkpoint(start).card.image_size == 64
    assert "antigravity" not in sys.modules


def test_validation_and_the_detector_find_the_same_boxes(fit):
    trainer = fit({"arch": "yolo26n"})
    metric = next(callback.metric for callback in trainer.callbacks if hasattr(callback, "metric"))
    detector = load(trainer.checkpoint_callback.best_model_path, score_threshold=0.001, multi_label=True, device="cpu")
    image, validated = next(iter(metric.results.values()))
    assert len(validated)
    assert detector(image.path).scores == pytest.approx(validated.scores, rel=1e-4)
