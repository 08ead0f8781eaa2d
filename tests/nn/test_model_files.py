"""Opening a model file: whole, damaged, and written to run code."""

import os
import pickle
from dataclasses import replace

import pytest
import torch

from lightning_uwdet import UwdetError
from lightning_uwdet.core.card import ModelCard
from lightning_uwdet.nn.architectures import build_network
from lightning_uwdet.nn.model_files import StoredModel, read_checkpoint, read_model, write_model


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.fixture(scope="module")
def stored():
    card = ModelCard("yolo11n", ("cod", "søkat"), 96, {"context": "cbam(reduction=8)"}, class_towers="dense")
    return StoredModel(card, build_network(card.arch, 2, card.blocks, class_towers="dense").state_dict())


@pytest.fixture
def model_file(stored, tmp_path):
    write_model(tmp_path / "best.ckpt", stored)
    return tmp_path / "best.ckpt"


def test_round_trip_leaves_the_random_stream_alone(stored, model_file):
    random_state = torch.get_rng_state()
    reopened = read_model(model_file)
    network = reopened.network()
    assert reopened.card == stored.card
    assert not network.training
    torch.testing.assert_close(network.state_dict(), stored.weights, atol=0, rtol=0)
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize("read", [read_model, read_checkpoint])
@pytest.mark.parametrize("suffix", [".pt", ".ckpt"])
@pytest.mark.parametrize("form", ["archive", "old format", "plain pickle"])
def test_a_function_in_the_pickle_is_not_called(model_file, tmp_path, read, suffix, form):
    path, marker = tmp_path / f"model{suffix}", tmp_path / "ran"
    content = {"notes": MakesFolder(marker)} | (torch.load(model_file) if form == "archive" else {})
    if form == "plain pickle":
        path.write_bytes(pickle.dumps(content))
    else:
        torch.save(content, path, _use_new_zipfile_serialization=form == "archive")
    with pytest.raises(UwdetError, match=r"mkdir.*allow-list" if form == "archive" else "not a PyTorch checkpoint"):
        read(path)
    assert not marker.exists()


def test_a_newer_pickle_protocol_is_no_way_round(tmp_path):
    torch.save({"model": MakesFolder(tmp_path / "ran")}, tmp_path / "model.pt", pickle_protocol=4)
    with pytest.raises(UwdetError, match="Nothing in it was run"):
        read_model(tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("share", [0, 1e-5, 0.5, 0.99999])
def test_a_truncated_file(model_file, share):
    content = model_file.read_bytes()
    model_file.write_bytes(content[: int(share * len(content))])
    with pytest.raises(UwdetError, match="truncated"):
        read_model(model_file)


def test_damaged_weights_are_noticed(stored, model_file):
    weights = stored.weights["backbone.p5.entry.conv.weight"].numpy().tobytes()
    model_file.write_bytes(model_file.read_bytes().replace(weights[400:440], bytes(40)))
    with pytest.raises(UwdetError, match="damaged"):
        read_model(model_file)


@pytest.mark.parametrize(
    "content", [{"conv.weight": torch.zeros(1)}, torch.zeros(2), {"model": torch.zeros(2)}], ids=str
)
def test_a_file_without_a_card(tmp_path, content):
    torch.save(content, tmp_path / "weights.pt")
    with pytest.raises(UwdetError, match="does not say what its architecture and classes are"):
        read_model(tmp_path / "weights.pt")


def test_a_folder_and_a_misspelt_name(model_file):
    with pytest.raises(UwdetError, match=r"is a folder.*best\.ckpt"):
        read_model(model_file.parent)
    with pytest.raises(UwdetError, match=r"Closest match.*best\.ckpt"):
        read_model(model_file.with_name("bset.ckpt"))


def test_weights_that_the_card_does_not_describe(stored):
    with pytest.raises(UwdetError, match="do not fit the yolo11n"):
        replace(stored, card=replace(stored.card, blocks={"context": "cbam"})).network()


def test_the_card_cannot_import_a_module(stored, tmp_path, monkeypatch, cli):
    (tmp_path / "planted.py").write_text(f"import os; os.mkdir({str(tmp_path / 'ran')!r})")
    monkeypatch.syspath_prepend(tmp_path)
    write_model(tmp_path / "model.ckpt", replace(stored, card=replace(stored.card, blocks={"context": "planted.Gate"})))
    for arguments in (["--model"], ["--classes=2", "--model.weights"]):
        outcome = cli("profile", *arguments, tmp_path / "model.ckpt")
        assert outcome.status == 1
        assert "--import planted" in outcome.stderr
    assert not (tmp_path / "ran").exists()
