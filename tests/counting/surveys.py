"""Videos with known counts, and ways to read what `count` makes of them."""

import csv

from lightning_uwdet.core.images import read_image
from tests.videos import BLUE, GREEN, RED, scene, steady, write_video

GATE = "{gate: [0.5, 0, 0.5, 1], weir: [0, 0.5, 1, 0.5]}"


def reef(time):
    """Six seconds.

    Two red fish swim right: one from 0 s, which is hidden from 3.6 s until 4.6 s, and one from 2 s. Their centres reach
    the middle at 3 s and 5 s. A green one rests throughout. At 3 s alone there are a third red one and a blue one.
    """
    patches = [(GREEN, (100, 40, 116, 46))]
    if not 3.55 < time < 4.55:
        patches.append((RED, (8 + 16 * time, 4, 24 + 16 * time, 14)))
    if time > 1.999:
        patches.append((RED, (16 * time - 24, 80, 16 * time - 8, 90)))
    if abs(time - 3) < 0.01:
        patches += [(RED, (108, 60, 124, 70)), (BLUE, (10, 40, 26, 50))]
    return scene(*patches)


def write_reef(path, times=None, **options):
    return write_video(path, reef, times or steady(6), **options)


def write_still(path, *colours, seconds=2):
    patches = [(colour, (8 + 48 * place, 40, 20 + 48 * place, 50)) for place, colour in enumerate(colours)]
    return write_video(path, lambda _: scene(*patches), steady(seconds))


def rows(path, **wanted):
    with path.open(encoding="utf-8", newline="") as file:
        return [row for row in csv.DictReader(file) if wanted.items() <= row.items()]


def column(path, name, **wanted):
    return [row[name] for row in rows(path, **wanted)]


def files_of(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def is_red(picture, x, y):
    red, green, blue = read_image(picture)[y, x].tolist()
    return red > 180 and green < 80 and blue < 80
