import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision import ops

from lightning_uwdet.nn.assigner import Targets, assign, complete_iou
from lightning_uwdet.nn.head import RawOutput, decode_boxes, make_anchors
from lightning_uwdet.nn.loss import detection_loss, loss_terms

SIZE, CLASSES = 96, 3
ANCHORS = make_anchors(SIZE, SIZE, torch.device("cpu"))


def random_case(seed, objects=12):
    generator = torch.Generator().manual_seed(seed)

    def uniform(*shape):
        return torch.rand(*shape, generator=generator)

    corners = uniform(objects, 2) * 50
    xyxy = torch.cat([corners, corners + 20 + uniform(objects, 2) * 25], dim=1)
    targets = Targets((uniform(objects) * 2).long(), (uniform(objects) * CLASSES).long(), xyxy)
    count = len(ANCHORS.centres)
    distances = (10 + 14 * uniform(2, count, 4)) / ANCHORS.strides
    return RawOutput(distances, uniform(2, count, CLASSES) * 6 - 4), targets


def soft_labels_by_the_book(boxes, logits, targets, top_k, unique):
    """The published steps, one image and one object at a time."""
    labels = torch.zeros_like(logits)
    x, y = ANCHORS.centres.T
    for image in range(len(boxes)):
        xyxy, class_ids = targets.xyxy[targets.images == image], targets.class_ids[targets.images == image]
        if not len(xyxy):
            continue
        inside = torch.stack([(x > box[0]) & (x < box[2]) & (y > box[1]) & (y < box[3]) for box in xyxy])
        overlap = ops.complete_box_iou(xyxy, boxes[image]).clamp(min=0) * inside
        alignment = logits[image].T[class_ids].sigmoid() ** 0.5 * overlap**6
        taken = torch.zeros_like(inside).scatter(1, alignment.topk(top_k).indices, True) & inside
        for anchor in (taken.sum(0) > 1).nonzero()[:, 0]:
            taken[:, anchor] = torch.arange(len(xyxy)) == overlap[:, anchor].argmax()
        for row, class_id in enumerate(class_ids):
            anchors = taken[row].nonzero()[:, 0]
            if len(anchors):
                anchors = anchors[alignment[row, anchors].argmax()][None] if unique else anchors
                scale = overlap[row, anchors].max() / (alignment[row, anchors].max() + 1e-9)
                labels[image, anchors, class_id] = alignment[row, anchors] * scale
    return labels


@given(st.integers(0, 10**6), st.booleans())
def test_assignment_of_crowded_objects_follows_the_published_steps(seed, unique):
    output, targets = random_case(seed)
    boxes = decode_boxes(output.distances, ANCHORS)
    chosen = assign(boxes, output.logits, ANCHORS.centres, targets, top_k=7, unique=unique)
    cells = chosen.anchors * CLASSES + targets.class_ids[chosen.objects]
    labels = torch.zeros(output.logits.numel()).index_add(0, cells, chosen.weights).view_as(output.logits)
    expected = soft_labels_by_the_book(boxes, output.logits, targets, 7, unique)
    torch.testing.assert_close(labels, expected, atol=1e-4, rtol=1e-3)


@given(st.integers(0, 10**6))
def test_ciou_equals_torchvision(seed):
    first, second = random_case(seed)[1].xyxy.chunk(2)
    torch.testing.assert_close(complete_iou(first[:, None], second), ops.complete_box_iou(first, second))


@pytest.mark.parametrize(("model", "prefix"), [("yolo11n", ""), ("yolo26n", "one2many_"), ("yolo26n", "one2one_")])
def test_every_term_matches_the_reference(shared, model, prefix):
    stored = np.load(shared / "reference" / f"{model}-outputs.npz")
    labels = torch.tensor(stored["labels"]).float()
    output = RawOutput(*(torch.tensor(stored[prefix + key]).mT for key in ("boxes", "logits")))
    targets = Targets(labels[:, 0].long(), labels[:, 1].long(), labels[:, 2:])
    terms = loss_terms(output, targets, 256, 320, one_to_one=prefix == "one2one_")
    assert terms.numpy() == pytest.approx(stored[prefix + "loss"], rel=1e-4)


def test_an_object_smaller_than_a_cell_gets_anchors():
    output, _ = random_case(0)
    tiny = Targets(torch.tensor([0]), torch.tensor([1]), torch.tensor([[30.0, 30, 34, 34]]))
    assert loss_terms(output._replace(distances=output.distances / 3), tiny, SIZE, SIZE)[0] > 0


def test_an_ignored_region_is_not_taught_as_background():
    output, _ = random_case(0)
    output.logits.requires_grad_()
    region = Targets(torch.tensor([1]), torch.tensor([-1]), torch.tensor([[0.0, 0, 48, 96]]))
    terms = loss_terms(output, region, SIZE, SIZE)
    terms.sum().backward()
    is_taught = output.logits.grad.abs().sum(2) > 0
    assert is_taught[0].all()
    assert torch.equal(is_taught[1], ANCHORS.centres[:, 0] >= 48)
    assert terms[0] == terms[2] == 0


@pytest.mark.parametrize(("progress", "many_share"), [(0, 0.8), (1, 0.1)])
def test_a_dual_head_moves_its_weight_to_the_one_to_one_towers(progress, many_share):
    (many, targets), (one, _) = random_case(0), random_case(1)
    loss, logged = detection_loss((many, one), targets, SIZE, SIZE, needs_nms=False, progress=progress)
    torch.testing.assert_close(logged, loss_terms(one, targets, SIZE, SIZE, one_to_one=True))
    expected = many_share * loss_terms(many, targets, SIZE, SIZE).sum() + (1 - many_share) * logged.sum()
    torch.testing.assert_close(loss, expected)


def test_the_loss_is_float32_under_mixed_precision():
    output, targets = random_case(0)
    half = RawOutput(*(values.bfloat16() for values in output))
    with torch.autocast("cpu", torch.bfloat16):
        mixed = loss_terms(half, targets, SIZE, SIZE)
    assert torch.equal(mixed, loss_terms(RawOutput(*(values.float() for values in half)), targets, SIZE, SIZE))


def test_the_assigner_reads_nothing_back_from_the_device():
    output, targets = random_case(0)
    # Meta tensors hold no values, so any step that needed one would raise.
    output, targets = (type(record)(*(values.to("meta") for values in record)) for record in (output, targets))
    chosen = assign(output.distances, output.logits, ANCHORS.centres.to("meta"), targets, top_k=7, unique=True)
    assert chosen.weights.shape == (7 * len(targets.xyxy),)
