import getpass
import subprocess
import sys
from dataclasses import fields

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from lightning_uwdet import Blocks, UwdetError, export, list_blocks, load, trust_module
from lightning_uwdet.core.card import ModelCard
from lightning_uwdet.formats.scenes import draw_scene
from lightning_uwdet.nn.architectures import ARCHITECTURES, build_network
from lightning_uwdet.nn.model_files import StoredModel, write_model
from lightning_uwdet.nn.network import to_network_input

NAMES = ('<b>"x" & y</b>', "鯛", "a b")
both_formats = pytest.mark.parametrize("suffix", [".onnx", ".xml"])


def lively_model(path, arch="uwdet-n", blocks=None, **card):
    """Random weights, with statistics from real inputs: otherwise activations die out, and any export would agree."""
    torch.manual_seed(0)
    network = build_network(arch, len(NAMES), blocks)
    random = np.random.default_rng(0)
    with torch.no_grad():
        for module in network.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = 1.0
                module.weight.uniform_(0.3, 0.6)
            elif isinstance(module, nn.Conv2d) and not module.weight.any():
                module.weight.normal_(0, 0.05)
        canvases = np.stack([draw_scene(random, 128, 128)[0] for _ in range(6)])
        canvases[0, :40], canvases[1, :, :40], canvases[2, 70:], canvases[3] = 114, 114, 114, canvases[3, :, :, ::-1]
        network(to_network_input(torch.from_numpy(canvases)))
        for name, variances in network.named_buffers():
            if name.endswith("running_var"):  # a quiet channel would make the network chaotic
                variances.clamp_(min=0.2 * variances.mean().item())
    card = ModelCard(arch, NAMES, 128, blocks or {}, score_threshold=0.0, max_detections=5, **card)
    write_model(path, StoredModel(card, network.state_dict()))
    return path


def assert_same_outputs(source, exported, *shapes):
    source, exported = load(source), load(exported)
    for batch, height, width in shapes:
        canvases = np.stack([draw_scene(np.random.default_rng(seed), width, height)[0] for seed in range(batch)])
        (boxes, scores), (true_boxes, true_scores) = exported.backend(canvases), source.backend(canvases)
        assert np.log(true_scores[:, :16, 0]).std() > 1e-3
        np.testing.assert_allclose(boxes, true_boxes, atol=0.01)
        np.testing.assert_allclose(scores, true_scores, rtol=5e-3, atol=3e-7)
    assert exported.backend.needs_nms == source.backend.needs_nms


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return lively_model(tmp_path_factory.mktemp("model") / "best.ckpt", count_threshold=0.4)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_architecture_exports(arch, tmp_path):
    source = lively_model(tmp_path / "source.ckpt", arch)
    for suffix in (".onnx", ".xml") if arch.endswith("n") or arch.startswith("uwdet") else (".onnx",):
        assert_same_outputs(source, export(source, tmp_path / f"model{suffix}").model, (2, 64, 160))


@both_formats
def test_every_block_exports(suffix, tmp_path):
    slots = [field.name for field in fields(Blocks) if field.name.endswith(("_post", "_unit"))]
    blocks = dict(zip(reversed(slots), list_blocks(), strict=False)) | {"upsample": "dysample"}
    assert set(list_blocks()) <= set(blocks.values())
    source = lively_model(tmp_path / "source.ckpt", "yolo11n", blocks)
    assert_same_outputs(source, export(source, tmp_path / f"model{suffix}").model, (3, 288, 64), (1, 32, 96))


@both_formats
def test_an_export_carries_its_card_and_no_paths(cli, model, suffix, tmp_path):
    result = cli("export", "--json", "--model", model, "--output", tmp_path / "new" / f"fish{suffix}").json
    files = sorted((tmp_path / "new").iterdir())
    assert [file.name for file in files] == (["fish.bin", "fish.xml"] if suffix == ".xml" else ["fish.onnx"])
    for text in (str(tmp_path.parent), str(model.parent), sys.prefix, ".py", f"/{getpass.getuser()}/"):
        assert not any(text.encode() in file.read_bytes() for file in files if file.suffix != ".bin")
    source, exported = load(model), load(result["model"])
    assert (exported.card.class_names, exported.card.count_threshold) == (NAMES, 0.4)
    image = draw_scene(np.random.default_rng(5), 333, 190)[0]
    np.testing.assert_allclose(exported(image).xyxy, source(image).xyxy, atol=0.05)


@both_formats
def test_a_fixed_shape_takes_images_of_any_shape(model, suffix, tmp_path):
    path = export(model, tmp_path / f"fixed{suffix}", shape="160x96").model
    detector = load(path)
    assert detector.backend.canvas == (160, 96)
    wide, tall = (draw_scene(np.random.default_rng(1), *size)[0] for size in ((320, 192), (100, 400)))
    first, second, third = detector.detect_batch([wide, tall, wide])
    np.testing.assert_allclose(first.xyxy, load(model, image_size=160)(wide).xyxy, atol=0.05)
    assert np.array_equal(first.xyxy, third.xyxy)
    assert (second.xyxy <= (100, 400, 100, 400)).all()
    with pytest.raises(UwdetError, match="takes 160 x 96 pixels only"):
        load(path, image_size=640)


def test_a_block_that_a_trace_gets_wrong_is_caught_and_exports_for_one_shape(tmp_path, monkeypatch):
    (tmp_path / "sized.py").write_text(
        "import torch\n"
        "class Sized(torch.nn.Module):\n"
        "    def __init__(self, channels): super().__init__()\n"
        "    def forward(self, x): return x * int(x.shape[3]) / 10\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    trust_module("sized")
    source = lively_model(tmp_path / "source.ckpt", blocks={"up_p3_post": "sized.Sized"})
    with pytest.raises(UwdetError, match=r"differs from its source.*--shape"):
        export(source, tmp_path / "model.onnx")
    assert not (tmp_path / "model.onnx").exists()
    assert_same_outputs(source, export(source, tmp_path / "model.onnx", shape=96).model, (1, 96, 96))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--int8"], "--int8 needs --data"),
        (["--shape", "640x360"], "Closest match: 352"),
        (["--shape", "wide"], "WIDTHxHEIGHT"),
        (["--shape", "640", "--image_size", "320"], "leave out --image_size"),
        (["--format", "openvino", "--output", "a.onnx"], "written as .xml"),
        (["--output", "taken.xml"], "taken.bin' already exists"),
        (["--output", "."], "already holds something"),
        (["--model", "a.onnx"], "needs the .ckpt"),
    ],
)
def test_mistakes_get_one_message(cli, model, flags, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "taken.bin").write_text("mine")
    outcome = cli("export", "--model", model, *flags)
    assert outcome.status == 1 and message in outcome.stderr
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("taken.bin", "mine")]


@pytest.mark.parametrize("arch", ["yolo11n", "yolo26n"])
def test_an_ultralytics_model_keeps_its_accuracy_and_licence(shared, arch, tmp_path):
    source = shared / f"reference/{arch}-aquarium.pt"
    result = export(source, tmp_path / "out", format="openvino", image_size=160, data=shared / "data/aquarium")
    scores = result.accuracy["val"]
    assert scores["source"].map50 > 0.01
    assert scores["fp32"].map == pytest.approx(scores["source"].map, abs=0.002)
    assert load(result.model).card.provenance["weights_licence"] == load(source).card.provenance["weights_licence"]


@both_formats
def test_int8_reports_beside_fp32_and_stays_close(cli, trained_run, scenes, suffix, tmp_path):
    flags = ["--int8", "--data", scenes, "--max_loss", "1", "--output", tmp_path / f"small{suffix}"]
    result = cli("export", "--json", "--model", trained_run / "best.ckpt", *flags).json
    assert {split: list(scores) for split, scores in result["accuracy"].items()} == {
        "val": ["source", "fp32", "int8"],
        "test": ["source", "fp32", "int8"],
    }
    assert min(result["latency_ms"]["fp32"], result["latency_ms"]["int8"]) > 0
    assert load(result["model"]).card.provenance["export"]["precision"] == "int8"
    if suffix == ".onnx":
        assert "QuantizeLinear" in {node.op_type for node in onnx.load(result["model"]).graph.node}
    else:
        assert "FakeQuantize" in (tmp_path / "small.xml").read_text()
    canvas = draw_scene(np.random.default_rng(0), 128, 96)[0][None]
    boxes, true_boxes = (load(path).backend(canvas)[0] for path in (result["model"], trained_run / "best.ckpt"))
    assert np.abs(boxes - true_boxes).mean() < 2


THREADS_START_TOGETHER = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from lightning_uwdet import load

backend, canvases = load(sys.argv[1]).for_throughput().backend, np.zeros((1, 64, 64, 3), np.uint8)
compiled, idle_requests = backend._compiled_for(canvases.shape)
idle_requests += [compiled.create_infer_request() for _ in range(8)]
together = threading.Barrier(8)
with ThreadPoolExecutor(8) as pool:
    print(len(list(pool.map(lambda _: (together.wait(), backend(canvases)), range(8)))))
"""


def test_threads_that_reach_openvino_together_do_not_deadlock(model, tmp_path):
    command = [sys.executable, "-c", THREADS_START_TOGETHER, export(model, tmp_path / "model.xml").model]
    for _ in range(3):  # only a process's first inference is at risk, and not every time
        assert subprocess.check_output(command, timeout=60) == b"8\n"


SIGNAL_AFTER_TWO_MODELS = """
import gc, signal, sys
import numpy as np
from lightning_uwdet import load

detectors = [load(sys.argv[1]) for _ in range(2)]
for detector in detectors:
    detector(np.zeros((64, 64, 3), np.uint8))
del detector
while detectors:
    del detectors[0]
    gc.collect()
signal.signal(signal.SIGTERM, lambda *_: print("handled"))
signal.raise_signal(signal.SIGTERM)
"""


def test_a_signal_is_handled_after_openvino_models_are_dropped_in_any_order(model, tmp_path):
    command = [sys.executable, "-c", SIGNAL_AFTER_TWO_MODELS, export(model, tmp_path / "model.xml").model]
    assert subprocess.check_output(command, timeout=60) == b"handled\n"
