"""Any timm feature network as a backbone with named stages and slots."""

from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from lightning_uwdet.core.errors import UwdetError, closest_match, existing_path
from lightning_uwdet.nn.layers import ConvUnit

_STAGE_STRIDES = {"p2": 4, "p3": 8, "p4": 16, "p5": 32}

StageMaker = Callable[[str, nn.Module, int], nn.Module]
"""Wraps the layers of the stage with this name and output width."""


def create_features(name: str, pretrained: bool | str) -> Any:
    """Build timm's feature network: with random weights, downloaded ones, or those in the file `pretrained`."""
    import timm

    model = name.removeprefix("timm/")
    if not timm.is_model(model):
        hint = closest_match(model.partition(".")[0], timm.list_models())
        raise UwdetError(f"backbone: timm has no model named {name!r}.{hint}")
    options: dict[str, Any] = {}
    if isinstance(pretrained, str | Path):
        options["pretrained_cfg_overlay"] = {"file": str(existing_path(pretrained, "pretrained"))}
    try:
        return timm.create_model(model, pretrained=bool(pretrained), features_only=True, **options)
    except Exception as error:  # timm passes on the errors of the hub, of safetensors and of torch
        cause = str(error).strip().partition("\n")[0]
        if pretrained is not True:
            raise UwdetError(f"cannot build the backbone {name} from {pretrained or 'timm'}: {cause}") from error
        raise UwdetError(
            f"cannot get the weights of {name} ({cause}). Download model.safetensors from "
            f"https://huggingface.co/timm/{model} on another machine and pass --model.pretrained PATH, "
            "or train from random weights with --model.pretrained false."
        ) from error


def wrap_backbone(features: Any, make_stage: StageMaker) -> nn.Module:
    """Return `features` as stages, with slots between them where its layers run one after another."""
    strides = features.feature_info.reduction()
    if not {8, 16, 32} <= set(strides):
        raise UwdetError(f"backbone: it must give features at strides 8, 16 and 32, but gives {strides}.")
    layers = _layers_in_order(features)
    return TappedBackbone(features, make_stage) if layers is None else StagedBackbone(features, layers, make_stage)


@torch.no_grad()
def absorb_standardization(features: Any) -> None:
    """Move the input's shift and scale into a MobileNet's first layer, which saves a pass over the image.

    The result is exact except along the image's edge, where the padding now stands for black instead of the mean.
    """
    mean, std = (torch.tensor(features.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    features.conv_stem.weight /= std
    features.bn1.running_mean += (features.conv_stem.weight * mean).sum((1, 2, 3))
    features.pretrained_cfg = features.pretrained_cfg | {"mean": (0.0,) * 3, "std": (1.0,) * 3}


class Standardize(nn.Module):
    """Shift and scale RGB in [0, 1] as the backbone's pretraining did."""

    def __init__(self, features: Any) -> None:
        super().__init__()
        mean, std = (torch.tensor(features.pretrained_cfg[key]).view(1, 3, 1, 1) for key in ("mean", "std"))
        self.mean, self.std = nn.Buffer(mean), nn.Buffer(std)
        self.is_needed = bool(mean.any() or (std != 1).any())

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std if self.is_needed else images


class StagedBackbone(nn.Module):
    """A chain of layers, cut at each stride."""

    def __init__(self, features: Any, layers: list[nn.Module], make_stage: StageMaker) -> None:
        super().__init__()
        groups: dict[int, list[nn.Module]] = {}
        widths = {}
        probe = torch.zeros(1, 3, 64, 64)
        with torch.no_grad():
            for layer in layers:
                probe = layer.eval()(probe)
                stride = 64 // probe.shape[2]
                groups.setdefault(stride, []).append(layer.train())
                widths[stride] = probe.shape[1]
        self.stem = nn.Sequential(Standardize(features), *groups.get(1, []), *groups.get(2, []))
        self.p2, self.p3, self.p4, self.p5 = (
            make_stage(name, nn.Sequential(*groups[stride]), widths[stride]) for name, stride in _STAGE_STRIDES.items()
        )

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        p3 = self.p3(self.p2(self.stem(images)))
        p4 = self.p4(p3)
        return p3, p4, self.p5(p4)


class TappedBackbone(nn.Module):
    """A network that cannot be cut. It runs whole as the `stem`, and slots act on its three outputs."""

    def __init__(self, features: Any, make_stage: StageMaker) -> None:
        super().__init__()
        last_at = {stride: index for index, stride in enumerate(features.feature_info.reduction())}
        self.taps = [last_at[stride] for stride in (8, 16, 32)]
        self.channels_last = getattr(features, "output_fmt", None) == "NHWC"
        self.stem = nn.Sequential(Standardize(features), features)
        self.p3, self.p4, self.p5 = (
            make_stage(name, nn.Identity(), features.feature_info.channels()[tap])
            for name, tap in zip(("p3", "p4", "p5"), self.taps, strict=True)
        )

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        maps = self.stem(images)
        p3, p4, p5 = (maps[tap].permute(0, 3, 1, 2) if self.channels_last else maps[tap] for tap in self.taps)
        return self.p3(p3), self.p4(p4), self.p5(p5)


def _layers_in_order(features: Any) -> list[nn.Module] | None:
    if type(features).__name__ in ("EfficientNetFeatures", "MobileNetV3Features"):
        _join_units(features)
        *stem, groups = features.children()
        # A closing 1x1 layer only widens the features for the classifier.
        return [*stem, *(groups[:-1] if type(groups[-1][0]).__name__ == "ConvBnAct" else groups)]
    is_chain = type(features).__name__ == "FeatureListNet" and features.output_fmt == "NCHW"
    return list(features.children()) if is_chain and 4 in features.feature_info.reduction() else None


def _join_units(features: nn.Module) -> None:
    """Make each convolution and its BatchNorm a `ConvUnit`, which can fuse. MobileNets declare the two side by side."""
    for parent in list(features.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if type(conv) is nn.Conv2d and conv.bias is None and isinstance(norm, nn.BatchNorm2d):
                plain = nn.BatchNorm2d(norm.num_features, norm.eps, norm.momentum)
                plain.load_state_dict(norm.state_dict())
                setattr(parent, conv_name, ConvUnit.of(conv, plain, getattr(norm, "act", nn.Identity())))
                setattr(parent, norm_name, nn.Identity())
