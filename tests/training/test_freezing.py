from itertools import pairwise

import pytest
import timm
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
from safetensors.torch import save_file

from lightning_uwdet import Phase, ProgressiveFreezing, UwdetError
from lightning_uwdet.nn.architectures import ARCHITECTURES


@pytest.fixture
def c2icare(trained_run):
    return {"weights": trained_run / "best.ckpt", "blocks": {"context": "c2icare"}}


def changes_by_epoch(fit, module, freezing=True, **options):
    """Return the names of the parameters and buffers that each epoch changed, and the trainer."""
    states = []

    def note(_, module):
        states.append({name: values.clone() for name, values in module.network.state_dict().items()})

    callbacks = [ProgressiveFreezing()] * freezing + [LambdaCallback(on_train_start=note, on_train_epoch_end=note)]
    trainer = fit(module, callbacks=callbacks, **options)
    pairs = pairwise(states)
    return [{name for name in after if not torch.equal(before[name], after[name])} for before, after in pairs], trainer


def parts_of(names):
    return {name.partition(".")[0] for name in names}


def test_each_phase_changes_its_parts_alone_statistics_included(fit, c2icare):
    changed, trainer = changes_by_epoch(fit, c2icare, max_epochs=3)
    expected = [{"context", "head"}, {"context", "neck", "head"}, {"backbone", "context", "neck", "head"}]
    state = trainer.lightning_module.network.state_dict()
    for names, parts in zip(changed, expected, strict=True):
        assert parts_of(names) == parts
        assert parts_of(name for name in names if name.endswith("conv.weight")) == parts
        assert {name for name in state if name.endswith("running_var") and parts_of([name]) <= parts} <= names


def test_a_block_without_pretrained_weights_trains_inside_a_frozen_stage(fit, c2icare):
    changed, _ = changes_by_epoch(fit, c2icare | {"blocks": {"p3_post": "cbam"}}, max_epochs=3)
    in_backbone = {name for name in changed[0] if name.startswith("backbone")}
    assert in_backbone
    assert all(name.startswith("backbone.p3.post.") for name in in_backbone)


def test_a_pretrained_timm_backbone_keeps_its_statistics_and_first_stages(fit, tmp_path):
    save_file(timm.create_model(ARCHITECTURES["uwdet-n"].backbone).state_dict(), tmp_path / "backbone.safetensors")
    module = {"pretrained": str(tmp_path / "backbone.safetensors")}
    (plain,), _ = changes_by_epoch(fit, module, freezing=False)
    assert {name.split(".")[1] for name in plain if name.startswith("backbone")} == {"p3", "p4", "p5"}
    phases, _ = changes_by_epoch(fit, module, max_epochs=3)
    assert parts_of(phases[0]) == {"context", "neck", "head"}  # the neck has no pretrained weights
    assert any(name.startswith("backbone.stem") for name in phases[2])
    assert parts_of(name for name in plain.union(*phases) if "running" in name) == {"context", "neck", "head"}


def test_frozen_leading_stages_are_outside_the_backward_pass(fit, c2icare):
    tracked = []

    def watch(_, module):
        module.network.backbone.register_forward_hook(
            lambda backbone, _, outputs: tracked.append(outputs[-1].requires_grad) if backbone.training else None
        )

    fit(c2icare, max_epochs=3, callbacks=[ProgressiveFreezing(), LambdaCallback(on_train_start=watch)])
    assert tracked == [False] * 4 + [True] * 2


@pytest.mark.parametrize(("epochs", "lengths"), [(50, [15, 15, 20]), (10, [3, 3, 4]), (3, [1, 1, 1]), (4, [1, 1, 2])])
def test_phases_scale_to_the_run(epochs, lengths):
    bounds = ProgressiveFreezing()._bounds(Trainer(max_epochs=epochs, logger=False))
    assert torch.tensor(bounds).diff().mul(epochs).round().tolist() == lengths


def test_each_phase_has_its_own_rate_and_decay(fit, c2icare):
    phases, seen = [Phase(["head"], 1, 0.02, 0.3, "constant"), Phase(["p5", "head"], 1, 0.001, 0.1, "constant")], []

    def note(trainer, module):
        seen.append((module.rate, max(group["weight_decay"] for group in trainer.optimizers[0].param_groups)))

    fit(c2icare, max_epochs=2, callbacks=[ProgressiveFreezing(phases), LambdaCallback(on_train_epoch_end=note)])
    assert seen == [(0.02, 0.3), (0.001, 0.1)]


def test_a_resume_in_any_phase_ends_with_the_same_weights(fit, c2icare, tmp_path):
    def run(**options):
        saver = ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)
        settings = c2icare | {"block_dropout": 0.1}
        trainer = fit(settings, max_epochs=4, limit_val_batches=0, callbacks=[ProgressiveFreezing(), saver], **options)
        return trainer.lightning_module.network.state_dict()

    unbroken = run()
    for epoch in range(3):
        torch.testing.assert_close(run(ckpt_path=tmp_path / f"epoch={epoch}.ckpt"), unbroken, atol=0, rtol=0)


def test_early_stopping_waits_for_the_last_phase(fit, c2icare):
    never_satisfied = EarlyStopping("val/map", min_delta=1, patience=1, mode="max")
    phases = [Phase(["head"], 4), Phase(["all"], 6)]
    trainer = fit(
        c2icare, max_epochs=10, limit_train_batches=1, callbacks=[ProgressiveFreezing(phases), never_satisfied]
    )
    assert trainer.current_epoch == 4 + 2


def test_what_cannot_be_frozen_is_refused(fit, c2icare):
    with pytest.raises(UwdetError, match=r"Pass --model\.weights"):
        fit({"arch": "yolo11n"}, max_epochs=3, callbacks=[ProgressiveFreezing()])
    with pytest.raises(UwdetError, match="Closest match: 'neck'"):
        fit(c2icare, callbacks=[ProgressiveFreezing([Phase(["nek"], 1)])])
    with pytest.raises(UwdetError, match="at least as many epochs"):
        fit(c2icare, max_epochs=2, callbacks=[ProgressiveFreezing()])
