"""Parameters and operations against the papers' tables and against counts taken from the reference implementations."""

import hashlib
import json

import pytest
import torch
from torch import nn

from lightning_uwdet import build_block
from lightning_uwdet.nn.architectures import build_network
from lightning_uwdet.nn.blocks import build_upsampler
from lightning_uwdet.nn.cost import conv_macs, count_cost, count_operations, count_parameters
from lightning_uwdet.nn.paper_cost import decoder_constants, paper_gflops
from lightning_uwdet.nn.ultralytics_names import numbered_layers, ultralytics_names

RFA, RCSA, C2PSA_HOST = {"p2_unit": "rfa"}, {"p5_unit": "rcsa", "down_p5_unit": "rcsa"}, {"context_unit": "rcsa"}
DEBRIS_MODELS = {
    "baseline": ({}, None),
    "rfa": (RFA, None),
    "rfa_without_last_conv": ({"p2_unit": "rfa(project=false)"}, None),
    "rcsa_head_unchanged": (RCSA, None),
    "rcsa_dense_head": (RCSA, "dense"),
    "rfa_rcsa_head_unchanged": (RFA | RCSA, None),
    "rfa_rcsa_dense_head": (RFA | RCSA, "dense"),
    "dense_head_only": ({}, "dense"),
    "c2psa_host": (C2PSA_HOST, None),
    "rfa_c2psa_host": (RFA | C2PSA_HOST, None),
    "rfa_rcsa_c2psa_host": (RFA | RCSA | C2PSA_HOST, None),
}
FISH_CONTEXTS = {
    "empty": "identity",
    "CoordAtt_r16": "coordatt",
    "FasterBlock": "fasterblock",
    "ImCA": "imca",
    "CBAM": "cbam",
    "C2ICARE": "c2icare",
}
BLOCK_OF = {
    "SE_r16_no_bias": "se",
    "SE_r16_bias": "se(bias=true)",
    "ECA_k3": "eca",
    "ECA_adaptive": "eca(kernel=null)",
    "CoordAtt_r32": "coordatt(reduction=32)",
    "CoordAtt_r16": "coordatt",
    "Di_SpAM_without_grouped_conv": "di_spam(grouped=false)",
    "C2ICARE_unfused": "c2icare",
    "RFA_without_last_conv": "rfa(project=false)",
    "DRG": "rcsa",
}


@pytest.fixture(autouse=True)
def _skip_random_weights(monkeypatch):
    monkeypatch.setattr(nn.init, "kaiming_uniform_", lambda weight, **_: nn.init.zeros_(weight))


@pytest.fixture(scope="module")
def counts(shared):
    return json.loads((shared / "counts.json").read_text())


def debris_model(name):
    blocks, class_towers = DEBRIS_MODELS[name]
    return build_network("yolo11n", 15, blocks, class_towers=class_towers)


def fish_model(context):
    return build_network("yolo26n", 4, {"context": context})


def named_block(name, channels):
    if name == "DySample":
        return build_upsampler("dysample", channels)
    if name == "RCSAB":
        return build_block("rcsa(depth=1)", channels).blocks[0]
    if name == "C2ICARE_fused":
        return fish_model("c2icare").fused().context
    return build_block(BLOCK_OF.get(name, name.lower()), channels)


def layer_parameters(network, arch):
    layers = [count_parameters(network.get_submodule(layer)) if layer else 0 for layer in numbered_layers(arch)]
    return [*layers[:-1], layers[-1] + decoder_constants(network)]


def layout_digest(network, arch):
    names = ultralytics_names(network, arch)
    shapes = {names[name]: tensor.shape for name, tensor in network.state_dict().items()}
    if decoder_constants(network):
        shapes[f"model.{len(numbered_layers(arch)) - 1}.dfl.conv.weight"] = (1, 16, 1, 1)
    lines = [f"{name}:{','.join(map(str, shapes[name]))}" for name in sorted(shapes)]
    return hashlib.sha256("\n".join(lines).encode()).hexdigest(), len(shapes)


def host_macs_at_640(network):
    """A host has no pooled layers, so its convolutions grow exactly with the area. Hooks are quicker than a trace."""
    macs = []
    for conv in (module for module in network.modules() if isinstance(module, nn.Conv2d)):
        conv.register_forward_hook(lambda conv, _, output: macs.append(output.numel() * conv.weight[0].numel()))
    with torch.no_grad():
        network.eval()(torch.zeros(1, 3, 32, 32))
    return 400 * sum(macs)


@pytest.mark.parametrize(
    ("name", "millions", "gflops", "parameters"),
    [
        ("baseline", 2.59, 6.46, 2_592_765),
        ("rfa", 2.60, 6.63, 2_596_425),
        ("rfa_rcsa_dense_head", 4.19, 8.91, 4_187_801),
    ],
)
def test_debris_paper_table_7(name, millions, gflops, parameters):
    network = debris_model(name)
    assert count_parameters(network) == parameters
    assert (round(parameters / 1e6, 2), round(paper_gflops(network, 640), 2)) == (millions, gflops)


@pytest.mark.parametrize(
    ("context", "parameters", "gflops"),
    [
        ("coordatt", 2_140_144, 5.009),
        ("fasterblock", 2_427_328, 5.236),
        ("imca", 2_139_616, 5.021),
        ("cbam", 2_135_860, 5.008),
        ("c2icare", 2_334_112, 5.160),
    ],
)
def test_fish_paper_table_3(context, parameters, gflops):
    fused = fish_model(context).fused()
    assert (count_parameters(fused), round(paper_gflops(fused, 640), 3)) == (parameters, gflops)


@pytest.mark.parametrize(("context", "parameters", "gflops"), [("care", 852_672, 0.686), ("c2icare", 206_816, 0.166)])
def test_fish_paper_table_1(context, parameters, gflops):
    block = fish_model(context).fused().context
    assert count_parameters(block) == parameters
    # The table's counter, ptflops, also counts biases and activations.
    assert 2 * count_operations(block, torch.zeros(1, 256, 20, 20)).total() / 1e9 == pytest.approx(gflops, rel=0.02)


@pytest.mark.parametrize(
    ("arch", "parameters", "digest"),
    [
        ("yolo11n", 2_624_080, "0676614a703f"),
        ("yolo26n", 2_572_280, "3da58f1c238a"),
        ("yolov8n", 3_157_200, "306cd7494ea6"),
    ],
)
def test_released_models_have_the_same_tensors(arch, parameters, digest):
    network = build_network(arch, 80)
    assert count_parameters(network) == parameters
    assert layout_digest(network, arch)[0].startswith(digest)


@pytest.mark.parametrize("classes", [80, 15, 4])
@pytest.mark.parametrize("arch", ["yolo11n", "yolo11s", "yolo11m", "yolo26n", "yolo26s", "yolo26m", "yolov8n"])
def test_hosts(counts, arch, classes):
    expected, network = counts["hosts"][arch][f"nc{classes}"], build_network(arch, classes)
    assert layer_parameters(network, arch) == expected["layer_params_unfused"]
    assert layout_digest(network, arch) == (expected["layout_sha256"], expected["state_tensors"])
    for form, model in (("unfused", network), ("fused", network.fused())):
        assert count_parameters(model) == expected[f"params_{form}"]
        assert paper_gflops(model, 640) == pytest.approx(expected[f"gflops_reference_{form}"], abs=1e-4)
        assert host_macs_at_640(model) == expected[f"conv_macs_640_{form}"]


def test_every_reference_variant_is_checked(counts):
    assert counts["paper1_yolo11n_nc15"].keys() == DEBRIS_MODELS.keys()
    assert counts["paper2_yolo26n_nc4_layer10"].keys() == FISH_CONTEXTS.keys()


@pytest.mark.parametrize("name", DEBRIS_MODELS)
def test_debris_variants(counts, name):
    expected, network = counts["paper1_yolo11n_nc15"][name], debris_model(name)
    assert count_parameters(network) == expected["params_unfused"]
    assert conv_macs(count_operations(network.fused(), torch.zeros(1, 3, 640, 640))) == expected["conv_macs_640"]
    assert paper_gflops(network, 640) == pytest.approx(expected["gflops_reference_unfused"], abs=1e-4)
    layers = layer_parameters(network, "yolo11n")
    assert {number: layers[int(number)] for number in expected["layer_params"]} == expected["layer_params"]


@pytest.mark.parametrize("name", FISH_CONTEXTS)
def test_fish_variants(counts, name):
    expected, cost = counts["paper2_yolo26n_nc4_layer10"][name], count_cost(fish_model(FISH_CONTEXTS[name]), 640)
    block = next(stage for stage in cost.stages if stage.name == "context")
    assert block.parameters == expected["block_params_unfused"]
    assert block.parameters_fused == expected["block_params_fused"]
    assert cost.parameters == expected["model_params_unfused"]
    assert cost.parameters_fused == expected["model_params_fused"]
    assert cost.conv_macs == expected["conv_macs_640_fused"]
    assert cost.paper_gflops_fused == pytest.approx(expected["gflops_reference_fused"], abs=1e-4)


def test_blocks(counts):
    expected = {name: entry["params"] for name, entry in counts["blocks_c256"].items()}
    assert {name: count_parameters(named_block(name, 256)) for name in expected} == expected


def test_blocks_by_width(counts):
    for name in counts["blocks_by_width"].keys() - {"status"}:
        expected = counts["blocks_by_width"][name]
        assert {width: count_parameters(named_block(name, int(width))) for width in expected} == expected


def test_same_padded_convolutions_are_counted():
    convolution = nn.Conv2d(4, 6, 3, padding="same", groups=2)
    assert conv_macs(count_operations(convolution, torch.zeros(1, 4, 5, 7))) == 5 * 7 * 6 * 2 * 9


def test_attention_products_are_counted():
    operations = count_operations(build_network("yolo11n", 3).context.eval(), torch.zeros(1, 256, 4, 5))
    heads, pixels, key_width, value_width = 2, 20, 32, 64
    assert operations.by_operator()["attention"] == heads * pixels * pixels * (key_width + value_width)
