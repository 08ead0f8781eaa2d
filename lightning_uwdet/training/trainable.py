"""Which of a network's weights and BatchNorm statistics training may change."""

from collections.abc import Sequence

from torch import nn

from lightning_uwdet.nn.network import Network
from lightning_uwdet.nn.timm_backbone import StagedBackbone, TappedBackbone
from lightning_uwdet.training.optimization import Optimization


def train_only(network: Network, settings: Optimization, parts: Sequence[str] | None = None) -> None:
    """Put a network in training mode, and freeze what is pretrained outside `parts`, statistics included.

    Args:
        network: What it has no pretrained weights for always trains.
        settings: Say what a pretrained timm backbone keeps.
        parts: Names of its parts, or `all`. By default all but the `frozen_stages` of `settings`.
    """
    backbone = network.backbone
    frozen = set(network.modules()) if parts is not None else set()
    for part in parts or ():
        frozen -= set((network if part == "all" else network.part(part)).modules())
    if parts is None and isinstance(backbone, StagedBackbone):
        frozen = {module for stage in list(backbone.children())[: settings.frozen_stages] for module in stage.modules()}
    keeps_statistics = settings.frozen_statistics and isinstance(backbone, StagedBackbone | TappedBackbone)

    for name, module in network.train().named_modules():
        is_pretrained = network.pretrained_names.issuperset(f"{name}.{leaf}" for leaf in _own_state(module))
        for parameter in module.parameters(recurse=False):
            parameter.requires_grad_(not (is_pretrained and module in frozen))
            parameter.grad = None
        if is_pretrained and isinstance(module, nn.modules.batchnorm._NormBase):
            module.training = not (module in frozen or (keeps_statistics and name.startswith("backbone.")))


def _own_state(module: nn.Module) -> list[str]:
    statistics = ["running_mean"] if getattr(module, "running_mean", None) is not None else []
    return [*(leaf for leaf, _ in module.named_parameters(recurse=False)), *statistics]
