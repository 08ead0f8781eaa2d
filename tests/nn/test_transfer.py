import logging
from dataclasses import replace

import pytest
import torch

from lightning_uwdet import UwdetError, list_blocks
from lightning_uwdet.core.card import ModelCard
from lightning_uwdet.nn.architectures import build_network
from lightning_uwdet.nn.model_files import StoredModel
from lightning_uwdet.nn.transfer import loading_table, transfer_weights

CARD = ModelCard("yolo11n", ("cod", "hake", "ling"), 64)


def network_of(card):
    return build_network(card.arch, len(card.class_names), card.blocks, class_towers=card.class_towers)


def stored_model(card):
    """Every value is 5 or more, which no fresh one is."""
    state = network_of(card).state_dict()
    for value in state.values():  # in place, so that shared weights stay equal
        value.copy_(5 + torch.rand(value.shape))
    return StoredModel(card, state)


@pytest.fixture(scope="module")
def stock():
    return stored_model(CARD)


def transfer(stored, **changes):
    """Return the new network's state and the names that start fresh, having checked the report against the values."""
    card = replace(stored.card, **changes)
    network = network_of(card)
    loaded = transfer_weights(stored, network, card)
    state = network.state_dict()
    assert loaded == {name for name, value in state.items() if (value >= 5).all()}
    assert all(torch.equal(state[name], stored.weights[name]) for name in loaded if "class_towers" not in name)
    return state, state.keys() - loaded


def test_the_same_card_loads_everything(stock):
    assert not transfer(stock)[1]


@pytest.mark.parametrize("block", list_blocks())
def test_a_block_starts_fresh_and_all_else_loads(stock, block):
    state, fresh = transfer(stock, blocks={"p2_unit": block, "p5_unit": block, "up_p3_post": block})
    # In a slotted shallow bottleneck the first unit doubles in width, so it starts fresh too.
    inserted = ("backbone.p2.body.inner.0.", "neck.up_p3.post.")
    assert fresh == {name for name in state if name.startswith(inserted) or (".p5." in name and ".second." in name)}


def test_c2icare_takes_over_the_two_outer_units_of_c2psa(stock):
    card = replace(CARD, blocks={"context": "c2icare"})
    network = network_of(card)
    table = loading_table(network, transfer_weights(stock, network, card))
    assert [line.split() for line in table.splitlines() if "context" in line] == [["context", "132,096", "75,232"]]
    assert len(table.splitlines()) == 5


def test_removing_a_block_keeps_the_rest():
    stored = stored_model(replace(CARD, blocks={"p3_post": "cbam", "upsample": "dysample", "p4_post": "se"}))
    assert not transfer(stored, blocks={"p4_post": "se"})[1]


@pytest.mark.parametrize("arch", ["yolo26n", "yolov8n", "uwdet-n", "uwdet-s"])
def test_every_family(arch):
    stored = stored_model(replace(CARD, arch=arch))
    assert not transfer(stored)[1]
    blocks = {"context": "cbam", "p3_unit": "se", "up_p4_unit": "eca", "p4_post": "se", "upsample": "dysample"}
    _, fresh = transfer(stored, blocks=blocks, class_names=("ling", "cod"))
    changed = ("context.body", "backbone.p3.body", "neck.up_p4.body", "backbone.p4.post", "neck.upsample")
    assert {next(prefix for prefix in changed if name.startswith(prefix)) for name in fresh} == set(changed)


def test_class_rows_follow_their_names(stock, caplog):
    with caplog.at_level(logging.INFO, "lightning_uwdet"):
        state, fresh = transfer(stock, class_names=("Ling", "pollock", "cod"))
    assert fresh == {
        f"head.one_to_many.class_towers.{level}.2.{leaf}" for level in range(3) for leaf in ("weight", "bias")
    }
    for name in fresh:
        assert torch.equal(state[name][[0, 2]], stock.weights[name][[2, 0]])
        assert (state[name][1] < 5).all()
    assert "2 of 3 classes" in caplog.text


def test_as_many_classes_with_other_names_start_fresh(stock):
    state, fresh = transfer(stock, class_names=("can", "net", "tire"))
    assert len(fresh) == 6
    assert all((state[name] < 5).all() for name in fresh)


def test_fewer_classes_than_coco_narrow_the_class_towers():
    _, fresh = transfer(stored_model(replace(CARD, class_names=tuple(map(str, range(80))))), class_names=("0", "1"))
    assert all(".class_towers." in name for name in fresh)
    assert "head.one_to_many.class_towers.0.0.0.conv.weight" not in fresh
    assert "head.one_to_many.class_towers.0.2.bias" in fresh


def test_dense_towers_start_fresh(stock):
    _, fresh = transfer(stock, class_towers="dense")
    assert fresh
    assert all(".class_towers." in name for name in fresh)


def test_a_batch_norm_does_not_outlive_its_convolution(stock):
    """iRMB has a `norm` of the same name and width as the unit that it replaces."""
    name = "backbone.p5.body.inner.0.inner.0.second.norm.running_mean"
    state, fresh = transfer(stock, blocks={"p5_unit": "irmb"})
    assert state[name].shape == stock.weights[name].shape
    assert name in fresh


def test_another_architecture_is_refused(stock):
    with pytest.raises(UwdetError, match="for yolo11n and cannot start yolo26n"):
        transfer(stock, arch="yolo26n")
    with pytest.raises(UwdetError, match="with the backbone resnet18"):
        transfer(stock, backbone="resnet18")


@pytest.mark.parametrize(
    "name", ["backbone.p3.entry.conv.weight", "backbone.p2.entry.conv.weight", "neck.extra.weight"]
)
def test_a_misfit_that_the_cards_do_not_explain_is_an_error(stock, name):
    damaged = replace(stock, weights=stock.weights | {name: torch.zeros(3)})
    with pytest.raises(UwdetError, match=name.removesuffix(".weight")):
        transfer(damaged, blocks={"p2_unit": "rfa"})
