from pathlib import Path

import pytest
import torch
from torch import nn

from lightning_uwdet import list_blocks, profile
from lightning_uwdet.core.card import ModelCard
from lightning_uwdet.nn.architectures import build_network
from lightning_uwdet.nn.cost import count_cost
from lightning_uwdet.nn.model_files import StoredModel, write_model
from lightning_uwdet.nn.slots import SLOTS
from lightning_uwdet.nn.timing import measure_peak_memory_mb

CONFIGS = Path(__file__).parents[2] / "configs"


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "best.ckpt"
    write_model(path, StoredModel(ModelCard("yolov8n", tuple("abcd"), 64), build_network("yolov8n", 4).state_dict()))
    return path


def test_standing_in_a_shipped_config_for_a_missing_file_is_said_once(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = cli("profile", "--config", "configs/fish/c2icare.yaml", "--print_config")
    assert outcome.status == 0
    assert outcome.stderr.count("the shipped config 'fish/c2icare' is used") == 1


def test_a_config_gives_the_papers_row(cli):
    found = cli("profile", "--config", CONFIGS / "fish/c2icare.yaml", "--classes", 4, "--repeats=1", "--json").json
    assert (found["parameters"], found["parameters_fused"]) == (2_462_960, 2_334_112)
    assert (found["image_size"], found["conv_macs"]) == (640, 2_578_406_400)
    assert found["gflops"] == 2 * found["macs"] / 1e9
    assert found["conv_macs"] < found["macs"] < 1.02 * found["conv_macs"]
    assert min(found["latency_ms"], found["peak_memory_mb"]) > 0
    for key in ("parameters", "parameters_fused", "macs"):
        assert sum(stage[key] for stage in found["stages"]) == found[key]


def test_configs_stack_under_flags_and_the_data_gives_the_classes(cli, scenes):
    configs = [f"--config={CONFIGS}/debris/{name}.yaml" for name in ("rfa", "dense_head")]
    flags = ["--data.path", scenes, "--data.image_size=64", "--model.blocks.p2_unit", "rfa(project=false)"]
    found = cli("profile", *configs, *flags, "--repeats=1", "--json").json
    twelve_classes = 12 * 3 * 65
    assert (found["parameters"], found["image_size"]) == (2_913_405 + 2_596_153 - 2_592_765 - twelve_classes, 64)


def test_a_file_as_a_table_and_from_its_printed_config(cli, model_file, tmp_path):
    (tmp_path / "flags.yaml").write_text(cli("profile", "--model", model_file, "--repeats=1", "--print_config").stdout)
    table = cli("profile", "--config", tmp_path / "flags.yaml").stdout
    assert all(text in table for text in ("backbone.p3", "3,011,628", "3,006,428", "64 x 64", "latency"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name a network"),
        (["--model.arch=yolo11n"], "--classes N"),
        (["--model.arch=yolo11", "--classes=2"], "Closest match: 'yolo11"),
        (["--model.blocks.contxt=se", "--classes=2"], "model.blocks.context"),
        (["--model.arch=yolo11n", "--classes=0"], "classes must be"),
        (["--model", "FILE", "--classes=2"], "fixes the network"),
        (["--model", "FILE", "--image_size=100"], "multiple of 32"),
        (["--model", "FILE", "--device=abacus"], "abacus"),
    ],
)
def test_mistakes(cli, model_file, arguments, message):
    outcome = cli("profile", *(model_file if word == "FILE" else word for word in arguments))
    assert (outcome.status, outcome.stdout) == (1, "")
    assert message in outcome.stderr


@pytest.mark.parametrize("arch", ["yolo26n", "uwdet-n"])
def test_no_built_in_operator_is_uncounted(arch):
    blocks = dict(zip(reversed(SLOTS), list_blocks(), strict=False)) | {"upsample": "dysample"}
    blocks.pop("context_unit")  # the last of the list, `identity`; the stock attention stays
    cost = count_cost(build_network(arch, 2, blocks), 32)
    assert cost.uncounted_operators == {}
    assert sum(stage.macs for stage in cost.stages) == cost.macs
    assert sum(stage.parameters for stage in cost.stages) == cost.parameters


def test_an_unknown_operator_is_reported_and_the_network_is_left_alone(caplog):
    class Spectral(nn.Identity):
        def forward(self, x):
            return torch.fft.fft2(x).abs()

    network = build_network("yolov8n", 2, {"p3_post": Spectral})
    before = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    assert profile(network, 64, repeats=1).uncounted_operators == {"aten::fft_fft2": 1}
    assert "aten::fft_fft2" in caplog.text
    assert network.training
    torch.testing.assert_close(network.state_dict(), before, atol=0, rtol=0)


def test_peak_memory_sees_a_passing_tensor_once():
    class Wasteful(nn.Identity):
        def forward(self, x):
            for _ in range(3):
                torch.empty(50_000_000, dtype=torch.uint8)
            return x

    plain, wasteful = (build_network("yolov8n", 2, blocks).fused() for blocks in ({}, {"p3_post": Wasteful}))
    assert measure_peak_memory_mb(plain, 32) == pytest.approx(4 * 3.006, abs=0.2)
    assert measure_peak_memory_mb(wasteful, 32) == pytest.approx(4 * 3.006 + 50, abs=0.2)
