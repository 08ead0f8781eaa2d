"""The shipped recipes of the two papers, through the real command line."""

import csv
from pathlib import Path

import pytest
import torch
import yaml

from lightning_uwdet.core.card import ModelCard
from lightning_uwdet.core.configs import config_chain, read_config
from lightning_uwdet.nn.architectures import build_network
from lightning_uwdet.nn.cost import count_parameters
from lightning_uwdet.nn.model_files import StoredModel, read_model, write_model

CONFIGS = Path(__file__).parents[1] / "configs"
# Unfused for the debris paper with its 15 classes, and fused for the fish paper with its 4, as each prints them.
PARAMETERS = {
    "debris/baseline": 2_592_765,
    "debris/rfa": 2_596_425,
    "debris/rcsa": 3_863_501,
    "debris/dense_head": 2_913_405,
    "debris/rfa_rcsa_head_unchanged": 3_867_161,
    "debris/rfa_rcsa": 4_187_801,
    "fish/baseline": 2_375_616,
    "fish/c2icare": 2_334_112,
    "fish/cbam": 2_135_860,
    "fish/coordatt": 2_140_144,
    "fish/imca": 2_139_616,
    "fish/fasterblock": 2_427_328,
}


@pytest.fixture(autouse=True)
def _undo_deterministic_mode():
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture(scope="module")
def starting_weights(tmp_path_factory):
    files = {}
    for paper, arch in (("debris", "yolo11n"), ("fish", "yolo26n")):
        files[paper] = tmp_path_factory.mktemp("weights") / f"{arch}.ckpt"
        write_model(files[paper], StoredModel(ModelCard(arch, ("boat",), 320), build_network(arch, 1).state_dict()))
    return files


def flatten(settings, prefix=""):
    for key, value in settings.items():
        yield from flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


def test_every_recipe_is_listed():
    shipped = {
        f"{path.parent.name}/{path.stem}" for paper in ("debris", "fish") for path in (CONFIGS / paper).iterdir()
    }
    assert shipped == {*PARAMETERS, "debris/protocol", "fish/protocol"}


@pytest.mark.parametrize("recipe", PARAMETERS)
def test_no_setting_is_written_twice(recipe):
    keys = [key for file in config_chain(CONFIGS / f"{recipe}.yaml") for key, _ in flatten(read_config(file))]
    assert [key for key in keys if keys.count(key) > 1 and key != "extends"] == []


@pytest.mark.parametrize(("recipe", "parameters"), PARAMETERS.items())
def test_recipe_trains_the_papers_model(cli, scenes, starting_weights, tmp_path, recipe, parameters):
    paper = recipe.partition("/")[0]
    epochs = 3 if paper == "fish" else 1
    result = cli(
        *("fit", "--json", f"--config={CONFIGS / recipe}.yaml", f"--model.weights={starting_weights[paper]}"),
        *(f"--data.path={scenes}", "--data.image_size=64", "--data.batch_size=4", "--data.workers=0"),
        *(f"--trainer.max_epochs={epochs}", "--trainer.limit_train_batches=1", "--trainer.limit_val_batches=1"),
        *("--trainer.accelerator=cpu", f"--trainer.default_root_dir={tmp_path}", "--validations=1"),
    ).json
    with Path(result["run"], "metrics.csv").open(encoding="utf-8-sig") as file:
        assert [int(row["phase"]) for row in csv.DictReader(file)] == [1, 2, 3][:epochs]
    card = read_model(result["checkpoint"]).card
    network = build_network(card.arch, 4 if paper == "fish" else 15, card.blocks, class_towers=card.class_towers)
    assert count_parameters(network.fused() if paper == "fish" else network) == parameters


@pytest.mark.parametrize(
    ("recipe", "published"),
    [
        (
            "debris/rfa_rcsa",
            "{seed_everything: 42, max_epochs: 100, accumulate_grad_batches: 2, batch_size: 30, image_size: 640, "
            "optimizer: sgd, learning_rate: 0.01, weight_decay: 0.00046875, schedule: linear, warmup_epochs: 3, "
            "hue: 0.015, saturation: 0.7, value: 0.4, translate: 0.1, scale: 0.5, mosaic: 1, mixup: 0}",
        ),
        (
            "fish/c2icare",
            "{seed_everything: 0, max_epochs: 50, batch_size: 64, image_size: 640, block_dropout: 0.1, "
            "hue: 0.5, saturation: 1, value: 0.6, mixup: 0.1, cutmix: 0.1, copy_paste: 0.2}",
        ),
    ],
    ids=["debris", "fish"],
)
def test_protocol_is_as_published_whatever_the_defaults(cli, recipe, published):
    path = CONFIGS / f"{recipe}.yaml"
    resolved = dict(flatten(yaml.safe_load(cli("fit", "--config", path, "--print_config").stdout)))
    published, by_leaf = yaml.safe_load(published), {key.rpartition(".")[2]: value for key, value in resolved.items()}
    assert {key: by_leaf[key] for key in published} == published
    written = {key for file in config_chain(path) for key, _ in flatten(read_config(file))}
    inherited = {
        key.rpartition(".")[2] for key in resolved.keys() - written if "optimization." in key or "augmentation." in key
    }
    # A focus needs a window, and the fish paper's freezing phases set the other three.
    assert inherited <= {"focus", *(("learning_rate", "weight_decay", "schedule") if "fish" in recipe else ())}
