"""One small dataset with known boxes, written in each format without the product's writers."""

import json

import numpy as np
import PIL.Image

from lightning_uwdet.formats.scenes import draw_scene

WIDTH, HEIGHT = 80, 40
NAMES = ("crab", "fish")
# By split and stem: class id, left, top, right, bottom.
BOXES = {
    "train": {"a": [(0, 8, 4, 24, 20), (1, 40, 10, 80, 40)], "b": [(1, 0, 0, 20, 10)], "empty": []},
    "val": {"c": [(0, 20, 10, 60, 30)]},
}


def picture(seed, width=WIDTH, height=HEIGHT):
    return draw_scene(np.random.default_rng(seed), width, height)[0]


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(pixels).save(path, **options)
    return path


def save_turned(path, upright, orientation):
    """Store pixels so that the EXIF tag `orientation` turns them back into `upright`."""
    undo = {
        2: "FLIP_LEFT_RIGHT",
        3: "ROTATE_180",
        4: "FLIP_TOP_BOTTOM",
        5: "TRANSPOSE",
        6: "ROTATE_90",
        7: "TRANSVERSE",
    }
    stored = PIL.Image.fromarray(upright).transpose(PIL.Image.Transpose[undo.get(orientation, "ROTATE_270")])
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    return (
        save(path, np.asarray(stored), exif=exif, quality=95)
        if path.suffix != ".tif"
        else save(path, np.asarray(stored), exif=exif)
    )


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def _each_image(root, pattern):
    for split, images in BOXES.items():
        for stem, boxes in images.items():
            yield split, stem, boxes, save(root / pattern.format(split=split, stem=stem), picture(ord(stem[0])))


def yolo(root, images="{split}/images/{stem}.jpg", labels="{split}/labels/{stem}.txt", description=True):
    for split, stem, boxes, _ in _each_image(root, images):
        rows = [
            f"{c} {(x1 + x2) / 2 / WIDTH} {(y1 + y2) / 2 / HEIGHT} {(x2 - x1) / WIDTH} {(y2 - y1) / HEIGHT}"
            for c, x1, y1, x2, y2 in boxes
        ]
        write(root / labels.format(split=split, stem=stem), "\n".join(rows))
    if description:
        return write(root / "data.yaml", "train: train/images\nval: val/images\nnames: [crab, fish]\n")
    write(root / "classes.txt", "crab\nfish\n")
    return root


def coco(root, images="{split}/{stem}.jpg", file="{split}/_annotations.json", name="{stem}.jpg", ids=(1, 2), edit=None):
    documents = {}
    for split, stem, boxes, _ in _each_image(root, images):
        categories = [{"id": id_, "name": class_name} for id_, class_name in zip(ids, NAMES, strict=True)]
        empty = {"images": [], "annotations": [], "categories": categories}
        document = documents.setdefault(file.format(split=split), empty)
        image = {"id": ord(stem[0]), "file_name": name.format(split=split, stem=stem), "width": WIDTH, "height": HEIGHT}
        document["images"].append(image)
        for c, x1, y1, x2, y2 in boxes:
            box = {"image_id": image["id"], "category_id": ids[c], "bbox": [x1, y1, x2 - x1, y2 - y1]}
            document["annotations"].append({"id": len(document["annotations"]) + 1, **box})
    for path, document in documents.items():
        if edit:
            edit(document)
        write(root / path, json.dumps(document))
    return root


def voc_text(objects, size=(WIDTH, HEIGHT), filename="renamed.jpg"):
    parts = "".join(
        f"<object><name>{name}</name>{''.join(extra)}<bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax>"
        f"<ymax>{y2}</ymax></bndbox></object>"
        for name, x1, y1, x2, y2, *extra in objects
    )
    stated = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation><filename>{filename}</filename>{stated}{parts}</annotation>"


def voc(root, images="{split}/{stem}.jpg", labels="{split}/{stem}.xml"):
    for split, stem, boxes, _ in _each_image(root, images):
        write(root / labels.format(split=split, stem=stem), voc_text([(NAMES[c], *box) for c, *box in boxes]))
    return root


def rows_of(boxes):
    return [
        (c, *box) for c, box in zip(boxes.class_ids.tolist(), boxes.xyxy.astype(float).round(2).tolist(), strict=True)
    ]


def boxes_of(dataset):
    """Return what was read in the form of `BOXES`."""
    return {
        name: {image.path.stem: rows_of(image.labels) for image in split.images}
        for name, split in dataset.splits.items()
    }


def flat_yolo(root, pictures, class_of=lambda name: 0):
    """Write pictures, by their paths under `root`, each with one box in a label file beside it."""
    for name, pixels in pictures.items():
        write(save(root / name, pixels).with_suffix(".txt"), f"{class_of(name)} 0.5 0.5 0.25 0.25")
    write(root / "classes.txt", "crab\nfish\n")
    return root
