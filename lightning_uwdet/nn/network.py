"""The shape that all architectures share: backbone, context, neck and head."""

import copy
from typing import Any, Self

import torch
from torch import Tensor, nn

from lightning_uwdet.core.errors import unknown_choice
from lightning_uwdet.nn.head import Head, RawOutput, decode_boxes, make_anchors
from lightning_uwdet.nn.layers import Fusable
from lightning_uwdet.nn.slots import Stage


class Network(nn.Module):
    """A detector.

    Args:
        backbone: Maps an image to features at strides 8, 16 and 32.
        context: Refines the coarsest of them.
        neck: Mixes the three levels.
        head: Predicts from each.

    Attributes:
        pretrained_names: The state tensors that were loaded rather than drawn at random.
    """

    def __init__(self, backbone: nn.Module, context: Stage, neck: nn.Module, head: Head) -> None:
        super().__init__()
        self.backbone = backbone
        self.context = context
        self.neck = neck
        self.head = head
        self.pretrained_names: frozenset[str] = frozenset()
        self.register_load_state_dict_post_hook(_note_loaded_names)

    def forward(self, images: Tensor) -> tuple[RawOutput, ...]:
        """Map `(B, 3, H, W)` RGB in [0, 1], with sides that 32 divides, to the head's raw outputs."""
        p3, p4, p5 = self.backbone(images)
        return self.head(self.neck(p3, p4, self.context(p5)))

    @property
    def needs_nms(self) -> bool:
        """False if the deployed towers give one box per object."""
        return self.head.one_to_one is None

    def parts(self) -> dict[str, nn.Module]:
        """Return the four main parts and the stages within the backbone and the neck, by name."""
        stages = [*self.backbone.named_children(), *self.neck.named_children()]
        return dict([*self.named_children(), *stages])

    def part(self, name: str) -> nn.Module:
        """Return one of `parts`."""
        if name not in self.parts():
            raise unknown_choice("part", name, self.parts())
        return self.parts()[name]

    def fused(self) -> Self:
        """Return a copy for inference: each unit's BatchNorm folded in, and training-only towers dropped."""
        network = copy.deepcopy(self).eval().requires_grad_(False)
        for module in list(network.modules()):
            if isinstance(module, Fusable):
                module.fuse()
        return network


def _note_loaded_names(network: Network, keys: Any) -> None:
    network.pretrained_names |= network.state_dict().keys() - keys.missing_keys


def to_network_input(canvases: Tensor) -> Tensor:
    """Turn `(B, H, W, 3)` bytes into `(B, 3, H, W)` floats in [0, 1], laid out channels-last."""
    return canvases.permute(0, 3, 1, 2).to(torch.float32).div_(255)


def decode(outputs: tuple[RawOutput, ...], height: int, width: int) -> tuple[Tensor, Tensor]:
    """Return `(B, A, 4)` boxes in pixels and `(B, A, classes)` scores for an input of this size."""
    distances, logits = outputs[-1]
    return decode_boxes(distances.float(), make_anchors(height, width, logits.device)), logits.float().sigmoid()
