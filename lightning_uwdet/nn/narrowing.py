"""Removing a pretrained layer's least used channels."""

import torch
from torch import nn
from torch.distributions import Normal


@torch.no_grad()
def narrow(conv: nn.Conv2d, norm: nn.BatchNorm2d, next_conv: nn.Conv2d, next_norm: nn.BatchNorm2d, keep: int) -> None:
    """Keep the `keep` channels of conv, norm and ReLU that contribute most to the layer after them. In place."""
    assert norm.running_mean is not None and norm.running_var is not None and next_norm.running_var is not None
    # After BatchNorm a channel is about normal, which gives the mean and variance of its ReLU without any data.
    centre, spread = norm.bias, norm.weight.abs() + 1e-8
    unit = Normal(0.0, 1.0)
    above, density = unit.cdf(centre / spread), unit.log_prob(centre / spread).exp()
    mean = centre * above + spread * density
    variance = (centre**2 + spread**2) * above + centre * spread * density - mean**2
    gain = next_norm.weight.square() / (next_norm.running_var + next_norm.eps)
    ranking = (variance * (gain @ next_conv.weight.square().sum((2, 3)))).argsort(descending=True, stable=True)
    kept, dropped = ranking[:keep].sort().values, ranking[keep:]

    next_norm.running_mean -= next_conv.weight[:, dropped].sum((2, 3)) @ mean[dropped]
    next_conv.weight, next_conv.in_channels = nn.Parameter(next_conv.weight[:, kept]), keep
    conv.weight, conv.out_channels = nn.Parameter(conv.weight[kept]), keep
    norm.weight, norm.bias, norm.num_features = nn.Parameter(norm.weight[kept]), nn.Parameter(norm.bias[kept]), keep
    norm.running_mean, norm.running_var = norm.running_mean[kept], norm.running_var[kept]
