import math

import pytest
import torch

from lightning_uwdet import Optimization
from lightning_uwdet.nn.architectures import build_network
from lightning_uwdet.training.averaging import WeightAverage
from lightning_uwdet.training.muon import Muon, MuSGD
from lightning_uwdet.training.optimization import Span, apply_schedule, build_optimizer


def stepped(optimizer, weight, steps=3):
    """Yield each gradient, after the optimiser has stepped on it."""
    generator = torch.Generator().manual_seed(0)
    for _ in range(steps):
        gradient = torch.randn(weight.shape, generator=generator)
        weight.grad = gradient.clone()
        optimizer.step()
        yield gradient


def matrix_group(weight):
    return [{"params": [weight], "matrices": True, "muon_momentum": 0.9}]


@pytest.mark.parametrize("shape", [(8, 4, 3, 3), (16, 4, 1, 1)])
def test_musgd_follows_its_published_steps(shape):
    weight = torch.nn.Parameter(torch.randn(shape).contiguous(memory_format=torch.channels_last))
    expected, mean, velocity = weight.detach().clone(), 0, 0
    optimizer = MuSGD(matrix_group(weight), lr=0.01, momentum=0.9, nesterov=True, weight_decay=0.05)
    for gradient in stepped(optimizer, weight):
        mean = 0.9 * mean + 0.1 * gradient
        x = (0.1 * gradient + 0.9 * mean).reshape(shape[0], -1)
        x = x / (x.norm() + 1e-7)
        for _ in range(5):
            gram = x @ x.T
            x = 3.4445 * x + (-4.7750 * gram + 2.0315 * gram @ gram) @ x
        expected = expected - 0.2 * 0.01 * x.reshape(shape)
        decayed = gradient + 0.05 * expected
        velocity = 0.9 * velocity + decayed
        expected = expected - 0.01 * (decayed + 0.9 * velocity)
    torch.testing.assert_close(weight.detach(), expected)


def test_muon_equals_torchs_own_on_a_matrix():
    start = torch.randn(24, 16)
    ours, theirs = torch.nn.Parameter(start.clone()), torch.nn.Parameter(start.clone())
    list(stepped(Muon(matrix_group(ours), lr=0.01, weight_decay=0.1), ours))
    list(stepped(torch.optim.Muon([theirs], 0.01, 0.1, 0.9, adjust_lr_fn="match_rms_adamw"), theirs))
    assert (ours - theirs).norm() < 0.05 * (theirs - start).norm()  # torch's works in bfloat16


@pytest.mark.parametrize(("schedule", "remaining"), [("linear", 0.75), ("cosine", (1 + math.sqrt(0.5)) / 2)])
def test_the_rate_warms_up_and_then_follows_its_schedule(schedule, remaining):
    warmup = {"warmup_epochs": 3, "warmup_min_steps": 100, "warmup_max_share": 1}
    settings = Optimization("sgd", 0.01, schedule=schedule, momentum=0.937, warmup_bias_rate=0.1, **warmup)
    network = build_network("yolo11n", 3)
    optimizer = build_optimizer(network, settings, fused=False)
    by_role = {group["role"]: group for group in optimizer.param_groups}
    apply_schedule(optimizer, Span(settings), 0, batch=49, per_epoch=10)
    assert [by_role["weight"]["lr"], by_role["bias"]["lr"]] == pytest.approx([0.005, 0.055])
    assert by_role["weight"]["momentum"] == pytest.approx((0.8 + 0.937) / 2)
    apply_schedule(optimizer, Span(settings), 0.25, batch=500, per_epoch=10)
    assert by_role["bias"]["lr"] == pytest.approx(0.01 * (0.01 + 0.99 * remaining))
    decayed = {weight for group in optimizer.param_groups if group["weight_decay"] for weight in group["params"]}
    assert decayed == {weight for weight in network.parameters() if weight.ndim > 1}


def test_the_average_ramps_and_copies_counters():
    network = build_network("uwdet-n", 3)
    unit = network.head.one_to_many.trunks[2][0]  # its kernel is shared with the other levels
    unit.conv.weight.data.zero_()
    average, expected = WeightAverage(network), unit.norm.running_mean[0].item()
    for step in range(1, 6):
        unit.norm.running_mean.fill_(step)
        unit.conv.weight.data.fill_(step)
        unit.norm.num_batches_tracked.fill_(300 + step)
        average.update(0.9, ramp_steps=2)
        decay = 0.9 * (1 - math.exp(-step / 2))
        expected = decay * expected + (1 - decay) * step
    averaged = average.network.head.one_to_many.trunks[2][0]
    assert [averaged.norm.running_mean[0].item(), averaged.conv.weight.mean().item()] == pytest.approx([expected] * 2)
    assert averaged.norm.num_batches_tracked == 305
