import pytest
import timm
import torch
from safetensors.torch import save_file
from torch import nn

from lightning_uwdet import DetectionModule, UwdetError
from lightning_uwdet.nn.architectures import ARCHITECTURES, build_network
from lightning_uwdet.nn.layers import ConvUnit
from lightning_uwdet.nn.slots import SLOTS
from lightning_uwdet.nn.timm_backbone import absorb_standardization

IMAGES = torch.rand(2, 3, 64, 96, generator=torch.Generator().manual_seed(0))
ANCHOR_COUNT = 8 * 12 + 4 * 6 + 2 * 3


def test_nano_stays_under_two_million_parameters():
    assert sum(weight.numel() for weight in build_network("uwdet-n", 80).parameters()) <= 2_000_000


@pytest.mark.parametrize("arch", ["uwdet-n", "uwdet-s"])
def test_fusing_removes_every_batch_norm_and_keeps_the_outputs(arch):
    network = build_network(arch, 3)
    for _ in range(3):
        network(IMAGES)
    fused = network.fused()
    assert not any(isinstance(module, nn.BatchNorm2d) for module in fused.modules())
    torch.testing.assert_close(fused(IMAGES), network.eval()(IMAGES), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("slot", SLOTS)
def test_every_slot_is_on_the_path_to_the_output(slot):
    plain = build_network("uwdet-n", 3).state_dict()
    network = build_network("uwdet-n", 3, {slot: "dysample" if slot == "upsample" else "cbam"})
    sum(values.square().sum() for values in network(IMAGES)[0]).backward()
    added = [weight for name, weight in network.named_parameters() if name not in plain]
    assert added
    assert all(weight.grad is not None for weight in added)


@pytest.mark.parametrize("backbone", ["timm/resnet18.a1_in1k", "efficientnet_b0", "convnext_atto", "hrnet_w18_small"])
def test_another_backbone_gives_the_features_that_timm_does(backbone):
    torch.manual_seed(0)
    network = build_network("uwdet-n", 3, backbone=backbone).eval()
    torch.manual_seed(0)
    features = timm.create_model(backbone.removeprefix("timm/"), features_only=True).eval()
    mean, std = (torch.tensor(features.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    torch.testing.assert_close(list(network.backbone(IMAGES)), features((IMAGES - mean) / std)[-3:])
    assert network(IMAGES)[0].logits.shape == (2, ANCHOR_COUNT, 3)


def test_the_absorbed_standardization_is_exact_away_from_the_edge():
    features = timm.create_model(ARCHITECTURES["uwdet-n"].backbone, features_only=True).eval()
    mean, std = (torch.tensor(features.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    expected = features.bn1(features.conv_stem((IMAGES - mean) / std))
    absorb_standardization(features)
    torch.testing.assert_close(features.bn1(features.conv_stem(IMAGES))[..., 1:, 1:], expected[..., 1:, 1:])


def test_a_unit_with_frozen_statistics_gives_batch_norms_outputs_and_gradients():
    unit = ConvUnit(3, 5, 3)
    unit(IMAGES)
    results = []
    for is_folded in (False, True):
        unit.train(is_folded).norm.eval()
        output = unit(IMAGES)
        results.append((output, *torch.autograd.grad(output.square().mean(), list(unit.parameters()))))
    torch.testing.assert_close(*results)


def test_a_local_file_serves_as_the_pretrained_backbone(tmp_path):
    donor = timm.create_model(ARCHITECTURES["uwdet-n"].backbone)
    save_file(donor.state_dict(), tmp_path / "model.safetensors")
    module = DetectionModule(["cod"], pretrained=str(tmp_path / "model.safetensors"), blocks={"p4_post": "cbam"})
    module.load_starting_weights()
    loaded = module.network.backbone.p4.body[0][0].pw_exp.conv.conv.weight
    assert torch.equal(loaded, donor.blocks[2][0].pw_exp.conv.weight)
    assert all(name.startswith("backbone.") and ".post." not in name for name in module.network.pretrained_names)


def test_without_a_network_the_error_says_how_to_give_a_file(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(UwdetError, match=r"--model\.pretrained PATH"):
        DetectionModule(["cod"]).load_starting_weights()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"arch": "uwdet-n", "backbone": "resnet_18"}, "Closest match: 'resnet18'"),
        ({"arch": "uwdet-n", "backbone": "test_vit"}, "strides 8, 16 and 32"),
        ({"arch": "uwdet-n", "class_towers": "dense"}, "YOLO architectures"),
        ({"arch": "yolo11n", "backbone": "resnet18"}, "no timm backbone"),
        ({"arch": "yolov8n", "blocks": {"context_unit": "cbam"}}, "It has: context, upsample"),
    ],
)
def test_what_an_architecture_lacks_is_refused(options, message):
    with pytest.raises(UwdetError, match=message):
        build_network(classes=3, **options)
