"""What every built-in block must do. A new entry in the table is covered without a new test."""

import copy

import pytest
import torch
from torch import nn

from lightning_uwdet import UwdetError, build_block, list_blocks
from lightning_uwdet.nn.architectures import build_network
from lightning_uwdet.nn.blocks import UPSAMPLERS, build_upsampler

every_module = pytest.mark.parametrize("name", [*list_blocks(), *UPSAMPLERS])


def build(name, channels):
    """A block with every weight moved off its start, since some blocks start as the identity."""
    torch.manual_seed(0)
    block = (build_upsampler if name in UPSAMPLERS else build_block)(name, channels)
    with torch.no_grad():
        for parameter in block.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter) + (0.1 if parameter.ndim == 1 else 0))
    return block


def features(*shape):
    return torch.randn(shape).contiguous(memory_format=torch.channels_last)


@every_module
@pytest.mark.parametrize(
    "shape", [(2, 16, 13, 20), (1, 48, 7, 3), (3, 64, 1, 5), (1, 96, 8, 15), (2, 24, 1, 1), (1, 512, 2, 3)], ids=str
)
def test_keeps_shape_and_layout_in_training(name, shape):
    batch, channels, height, width = shape
    scale = 2 if name in UPSAMPLERS else 1
    output = build(name, channels)(features(*shape))
    assert output.shape == (batch, channels, scale * height, scale * width)
    assert output.isfinite().all()
    assert height * width == 1 or output.is_contiguous(memory_format=torch.channels_last)


@every_module
def test_gradients_reach_everything_and_repeat_exactly(name):
    def gradients():
        block, x = build(name, 64), features(4, 64, 9, 6).requires_grad_()
        block(x).square().mean().backward()
        return {"input": x.grad} | {key: parameter.grad for key, parameter in block.named_parameters()}

    first, second = gradients(), gradients()
    for key, gradient in first.items():
        assert gradient.isfinite().all(), key
        # A bias ahead of a BatchNorm has no effect; the sources have them all the same.
        assert gradient.any() or key.endswith("bias"), key
        assert torch.equal(gradient, second[key]), key


@every_module
def test_uses_no_operator_that_lacks_a_deterministic_gpu_gradient(name):
    steps, seen = [build(name, 32)(features(2, 32, 5, 6).requires_grad_()).grad_fn], set()
    while steps:
        if (step := steps.pop()) is not None and step not in seen:
            seen.add(step)
            steps += [following for following, _ in step.next_functions]
    assert not [step for step in seen if any(word in step.name() for word in ("Adaptive", "GridSampler", "Bilinear"))]


@every_module
def test_an_image_gets_one_answer_in_any_batch_and_layout_and_is_not_overwritten(name):
    block, x = build(name, 32).eval(), features(3, 32, 9, 6)
    original = x.clone()
    torch.testing.assert_close(block(x)[1:2], block(x[1:2].contiguous()), atol=1e-4, rtol=1e-4)
    assert torch.equal(x, original)


@every_module
def test_reloads_from_its_state(name):
    block, x = build(name, 32), features(2, 32, 5, 6)
    block(x)
    fresh = (build_upsampler if name in UPSAMPLERS else build_block)(name, 32)
    fresh.load_state_dict(block.state_dict())
    assert torch.equal(fresh.eval()(x), block.eval()(x))


@every_module
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_mixed_precision(name, dtype):
    block, x = build(name, 32), features(2, 32, 9, 6).requires_grad_()
    expected = copy.deepcopy(block)(x)
    with torch.autocast("cpu", dtype):
        output = block(x.to(dtype))
    output.float().mean().backward()
    assert x.grad.isfinite().all()
    assert (output - expected).norm() < 0.05 * expected.norm()


class EveryBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(build(name.replace("rcsa", "rcsa(depth=1)"), 16) for name in every_module.args[1])

    def forward(self, x):
        return [block(x) for block in self.blocks]


def test_every_block_compiles_as_one_graph():
    blocks, x = EveryBlock(), features(2, 16, 9, 6)
    torch.testing.assert_close(torch.compile(blocks, backend="eager", fullgraph=True)(x), blocks(x))


@pytest.mark.parametrize("name", list_blocks())
def test_fits_every_kind_of_slot_and_fuses(name):
    torch.manual_seed(0)
    network = build_network("yolo11n", 3, dict.fromkeys(("p2_unit", "context_unit", "up_p3_post"), name))
    images = torch.rand(2, 3, 64, 96)
    network(images)
    torch.testing.assert_close(network.fused()(images), network.eval()(images), atol=1e-4, rtol=1e-4)


def test_dropout_acts_on_inserted_blocks_in_training_only():
    plain, dropping = (build_network("yolo11n", 3, {"context": "se"}, block_dropout=share) for share in (0, 0.25))
    dropping.load_state_dict(plain.state_dict())
    x = torch.rand(2, 256, 8, 8) + 1
    assert (dropping.context(x) == 0).float().mean() == pytest.approx(0.25, abs=0.02)
    assert torch.equal(dropping.eval().context(x), plain.eval().context(x))


@pytest.mark.parametrize(
    ("name", "channels", "message"),
    [
        ("cbma", 32, "Closest match: 'cbam'"),
        ("CBAM", 32, "Closest match: 'cbam'"),
        ("cbam(reducton=8)", 32, "no option named 'reducton'. Closest match: 'reduction'"),
        ("identity(depth=2)", 32, "It has: none"),
        ("cbam(reduction=0)", 32, "reduction must be at least 1"),
        ("cbam(reduction='many')", 32, r"CBAM\(32, reduction='many'\)"),
        ("cbam(8)", 32, "literal keywords"),
        ("rcsa(depth=1000000000)", 32, "depth must be between 1 and 32"),
        ("eca(kernel=4)", 32, "odd"),
        ("rfa", 30, "multiple of 4"),
        ("dysample", 32, "slot `upsample`"),
    ],
)
def test_a_wrong_block_is_explained(name, channels, message):
    with pytest.raises(UwdetError, match=message):
        build_block(name, channels)


def test_a_wrong_upsampler_is_explained():
    with pytest.raises(UwdetError, match="Closest match: 'dysample'"):
        build_upsampler("dy_sample", 32)
