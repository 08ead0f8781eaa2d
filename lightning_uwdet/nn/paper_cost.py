"""Cost as the two papers print it, which is how the Ultralytics releases of their time count.

Operations are counted on a 32 x 32 image and scaled by area. That overstates the work done on pooled vectors, and
attention products count nothing, so the figure serves only to compare with a published table.
"""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from lightning_uwdet.core.letterbox import STRIDE
from lightning_uwdet.nn.blocks import BLOCKS
from lightning_uwdet.nn.blocks.rcsa import ResidualAttentionBlock
from lightning_uwdet.nn.network import Network

# These blocks take plain means where the papers' code has adaptive pooling, which counts: the axes of each pool.
_POOLED_AXES: dict[type[nn.Module], list[tuple[int, ...]]] = {
    ResidualAttentionBlock: [(2, 3), (2, 3)],
    BLOCKS["coordatt"]: [(2,), (3,)],
    **{BLOCKS[name]: [(2, 3)] for name in ("se", "eca", "di_spam")},
}


def decoder_constants(network: Network) -> int:
    """Return the number of bins of the box decoder, which Ultralytics counts as parameters; 0 if it has none."""
    towers: Any = network.head.one_to_one or network.head.one_to_many
    bins = towers.box_towers[0][-1].out_channels // 4
    return bins if bins > 1 else 0


def paper_gflops(network: Network, image_size: int) -> float:
    """Return the GFLOPs of a network, fused or not, in the papers' convention."""
    probe = copy.deepcopy(network).cpu().eval()
    counts: list[int] = []
    for module in probe.modules():
        module.register_forward_hook(lambda module, _inputs, output: counts.append(_operations(module, output)))
    with torch.no_grad():
        anchors = probe(torch.zeros(1, 3, STRIDE, STRIDE))[-1].logits.shape[1]
    decoding = 4 * anchors * decoder_constants(network)
    return 2 * (sum(counts) + decoding) * (image_size / STRIDE) ** 2 / 1e9


def _operations(module: nn.Module, output: Tensor) -> int:
    if isinstance(module, nn.Conv1d | nn.Conv2d | nn.Linear):
        return output.numel() * module.weight[0].numel()
    if isinstance(module, nn.BatchNorm2d):
        return 4 * output.numel()
    if isinstance(module, nn.Upsample):
        return output.numel()
    return sum(output.numel() + output.mean(axes).numel() for axes in _POOLED_AXES.get(type(module), []))
