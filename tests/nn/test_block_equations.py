"""Each block against a literal, slow transcription of its published equations, in float64."""

import itertools

import pytest
import torch
from torch.nn import functional as F

from lightning_uwdet import build_block
from lightning_uwdet.nn.blocks import build_upsampler


class Weights:
    """A block's tensors, applied by name as plain functions of `(B, C, H, W)` maps."""

    def __init__(self, block):
        self.state = block.state_dict()

    def conv(self, name, x, dilation=1):
        weight = self.state[f"{name}.weight"]
        weight = weight if weight.ndim == 4 else weight[:, :, None, None]
        padding, groups = dilation * (weight.shape[2] // 2), x.shape[1] // weight.shape[1]
        return F.conv2d(x, weight, self.state.get(f"{name}.bias"), 1, padding, dilation, groups)

    def vector(self, name):
        return self.state[name][:, None, None]

    def bn(self, name, x):
        normal = (x - self.vector(f"{name}.running_mean")) / (self.vector(f"{name}.running_var") + 1e-3).sqrt()
        return normal * self.vector(f"{name}.weight") + self.vector(f"{name}.bias")

    def ln(self, name, x):
        normal = (x - x.mean(1, keepdim=True)) / (x.var(1, correction=0, keepdim=True) + 1e-6).sqrt()
        return normal * self.vector(f"{name}.weight") + self.vector(f"{name}.bias")

    def unit(self, name, x):
        return F.silu(self.bn(f"{name}.norm", self.conv(f"{name}.conv", x)))

    def two_layers(self, name, x):
        return self.conv(f"{name}.2", self.conv(f"{name}.0", x).relu())


def gap(x):
    return F.adaptive_avg_pool2d(x, 1)


def gmp(x):
    return F.adaptive_max_pool2d(x, 1)


def rfa(w, x):
    quarters = w.ln("norm", x).chunk(4, 1)
    z = quarters[0]
    for i, kernel in enumerate((7, 9, 11)):
        step = f"steps.{i}"
        assert w.state[f"{step}.far.weight"].shape[2:] == (kernel, kernel)
        u = w.ln(f"{step}.norm", z) if i else z
        a = w.conv(f"{step}.far", F.gelu(w.conv(f"{step}.context.0", u)))
        m = w.conv(f"{step}.mix", a * w.conv(f"{step}.value", u))
        t = w.conv(f"{step}.near", w.conv(f"{step}.local", quarters[i + 1])) + (w.conv(f"{step}.couple", a) if i else a)
        z = torch.cat([t, m], 1)
    return w.conv("project", z)


def rcsa(w, x):
    y = x
    for block in (f"blocks.{i}" for i in range(4)):
        f = F.leaky_relu(w.bn(f"{block}.features.1", w.conv(f"{block}.features.0", y)), 0.2)
        f = w.bn(f"{block}.features.4", w.conv(f"{block}.features.3", f))
        f_c = f * (w.two_layers(f"{block}.excitation", gap(f)) + w.two_layers(f"{block}.excitation", gmp(f))).sigmoid()
        kernels = w.two_layers(f"{block}.kernel", gap(f_c)).reshape(-1, 1, 3, 3)
        y = y + f_c * F.conv2d(f_c.mean(1)[None], kernels, padding=1, groups=len(x))[0, :, None].sigmoid()
    return x + w.conv("project", y)


def c2icare(w, x):
    a, b = w.unit("project_in", x).chunk(2, 1)
    memory, f = b[:, : b.shape[1] // 4], b[:, b.shape[1] // 4 :]
    u = torch.cat([memory, w.conv("inner.0.near", f) + w.conv("inner.0.far", f) + w.conv("inner.0.recall", memory)], 1)
    ffn = "inner.0.feed_forward"
    y = b + w.vector("inner.0.scale.weight") * w.conv(f"{ffn}.3", F.gelu(w.conv(f"{ffn}.1", w.bn(f"{ffn}.0", u))))
    return w.unit("project_out", torch.cat([a, y], 1))


def care(w, x):
    def mix(name, z):
        return z + w.conv(f"{name}.4", w.conv(f"{name}.3", F.gelu(w.conv(f"{name}.1", w.bn(f"{name}.0", z)))))

    memory, x_a, x_3, x_7 = x.chunk(4, 1)
    queries, keys = (F.elu(w.conv("query_key", x_a)) + 1).chunk(2, 1)
    heads = []
    for q, k, v in zip(*(part.flatten(2).split(16, 1) for part in (queries, keys, x_a)), strict=True):
        similarity = torch.einsum("bdi,bdj->bij", q, k)
        heads.append(torch.einsum("bij,bdj->bdi", similarity, v) / v.shape[2] / (similarity.mean(2)[:, None] + 1e-6))
    branches = torch.cat([torch.cat(heads, 1).reshape(x_a.shape), w.conv("near", x_3), w.conv("far", x_7)], 1)
    mixed = mix("mix_memory.layers", torch.cat([memory, mix("mix_branches.layers", branches)], 1))
    return x + w.vector("scale.weight") * mixed


def cbam(w, x):
    z = x * (w.two_layers("excitation", gap(x)) + w.two_layers("excitation", gmp(x))).sigmoid()
    return z * w.bn("spatial.1", w.conv("spatial.0", torch.stack([z.max(1).values, z.mean(1)], 1))).sigmoid()


def coordinate_logits(w, x, pool):
    height, width = x.shape[2:]
    strip = torch.cat([pool(x, (height, 1)), pool(x, (1, width)).mT], 2)
    strip = F.hardswish(w.bn("squeeze.1", w.conv("squeeze.0", strip)))
    return w.conv("row_gate", strip[:, :, :height]), w.conv("column_gate", strip[:, :, height:].mT)


def coordatt(w, x):
    rows, columns = coordinate_logits(w, x, F.adaptive_avg_pool2d)
    return x * rows.sigmoid() * columns.sigmoid()


def imca(w, x):
    means, maxima = (coordinate_logits(w, x, pool) for pool in (F.adaptive_avg_pool2d, F.adaptive_max_pool2d))
    return x * (means[0] + maxima[0]).sigmoid() * (means[1] + maxima[1]).sigmoid()


def fasterblock(w, x):
    z, quarter = x.clone(), x.shape[1] // 4
    z[:, :quarter] = w.conv("partial", x[:, :quarter])
    return x + w.conv("feed_forward.3", w.bn("feed_forward.1", w.conv("feed_forward.0", z)).relu())


def se(w, x):
    return x * w.two_layers("excitation", gap(x)).sigmoid()


def eca(w, x):
    padded = F.pad(gap(x), (0, 0, 0, 0, 1, 1))
    return x * sum(tap * padded[:, i : i + x.shape[1]] for i, tap in enumerate(w.state["conv.weight"][0, 0])).sigmoid()


def irmb(w, x):
    height, width = x.shape[2:]
    u = F.pad(w.bn("norm", x), (0, -width % 7, 0, -height % 7))
    n1, n2 = u.shape[2] // 7, u.shape[3] // 7
    (q, k), v = w.conv("query_key", u).chunk(2, 1), w.conv("value", u).relu()
    o = torch.empty_like(v)
    for row, column, head in itertools.product(range(n1), range(n2), range(0, x.shape[1], 64)):
        group = (slice(None), slice(head, head + 64), slice(row, None, n1), slice(column, None, n2))
        attention = (q[group].flatten(2).mT @ k[group].flatten(2) / 8).softmax(2)
        o[group] = (v[group].flatten(2) @ attention.mT).unflatten(2, (7, 7))
    o = o[:, :, :height, :width]
    return x + w.conv("project", o + w.unit("local", o))


def di_spam(w, x):
    u = w.conv("grouped", w.conv("expand", w.ln("norm", x)))
    a, b = sum(w.conv(f"filters.{i}", u, dilation) for i, dilation in enumerate((1, 4, 9))).chunk(2, 1)
    return x + w.vector("scale.weight") * w.conv("project", a * b * w.conv("channel_weights", gap(a * b)))


def csa_convblock(w, x):
    # Every row of every query channel meets every row of every key channel.
    products = torch.einsum("bchw,bdgw->bcdhg", w.conv("query", x), w.conv("key", x)) / x.shape[3] ** 0.5
    weights = products.mean((3, 4)).sum(2).softmax(1)[:, :, None, None]
    return w.bn("norm", x + weights * w.conv("value", x)).relu()


def dysample(w, x):
    batch, _, height, width = x.shape
    offsets = 0.25 * w.conv("offsets", x)
    y = x.new_empty(batch, x.shape[1], 2 * height, 2 * width)
    for g, i, j in itertools.product(range(4), range(2), range(2)):
        column = torch.arange(width) + (j - 0.5) / 2 + offsets[:, 4 * g + 2 * i + j]
        row = torch.arange(height)[:, None] + (i - 0.5) / 2 + offsets[:, 16 + 4 * g + 2 * i + j]
        grid = torch.stack([2 * column / (width - 1) - 1, 2 * row / (height - 1) - 1], 3)
        y.chunk(4, 1)[g][:, :, i::2, j::2] = F.grid_sample(x.chunk(4, 1)[g], grid, "bilinear", "border", True)
    return y


@pytest.mark.parametrize("training_input", [False, True])
@pytest.mark.parametrize(
    "equations",
    [rfa, rcsa, c2icare, care, cbam, coordatt, imca, fasterblock, se, eca, irmb, di_spam, csa_convblock, dysample],
)
def test_block_equals_its_equations(equations, training_input):
    torch.manual_seed(0)
    build = build_upsampler if equations is dysample else build_block
    block = build(equations.__name__, 128).double().eval().requires_grad_(False)
    for name, tensor in block.state_dict().items():
        if tensor.ndim == 1:
            tensor.uniform_(*((0.5, 1.5) if name.endswith(("var", "weight")) else (-0.5, 0.5)))
    if equations is dysample:
        block.offsets.weight.normal_(std=0.5)
    x = torch.randn(2, 128, 9, 16, dtype=torch.float64)
    # Two blocks keep their scores and positions in float32.
    tolerance = 1e-4 if equations in (csa_convblock, dysample) else 1e-9
    expected = equations(Weights(block), x)
    assert (expected - F.interpolate(x, expected.shape[2:])).abs().mean() > 0.01
    torch.testing.assert_close(block(x.requires_grad_(training_input)), expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("name", ["care", "di_spam"])
def test_scaled_blocks_start_as_the_identity(name):
    x = torch.randn(2, 32, 5, 6)
    torch.testing.assert_close(build_block(name, 32)(x), x, atol=1e-4, rtol=0)


def test_dysample_starts_as_bilinear_upsampling():
    torch.manual_seed(0)
    x = torch.randn(2, 32, 5, 6)
    expected = F.interpolate(x, scale_factor=2, mode="bilinear")
    torch.testing.assert_close(build_upsampler("dysample", 32)(x), expected, atol=0.03, rtol=0)


def test_dysample_passes_on_a_diverged_input():
    assert build_upsampler("dysample", 8)(torch.full((1, 8, 2, 3), torch.nan)).isnan().all()
