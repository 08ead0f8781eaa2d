"""Measuring rivals in turn, so that a slow minute of the machine hits them all."""

import statistics
from collections.abc import Callable

QUIET = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "OPENVINO_TELEMETRY_OPTOUT": "1"}
"""An environment in which the peer neither installs nor sends anything."""


def race(title: str, sides: dict[str, Callable[[], float]], rounds: int, *, lower_is_better: bool = False) -> None:
    """Measure the sides in turn, and print each one's median beside the last side's."""
    results = list(zip(*([measure() for measure in sides.values()] for _ in range(rounds)), strict=True))
    peer = statistics.median(results[-1])
    print(title)
    for name, values in zip(sides, results, strict=True):
        median = statistics.median(values)
        ratio = peer / median if lower_is_better else median / peer
        print(f"  {name:<32}{median:8.2f}  ({min(values):.2f} to {max(values):.2f})  {ratio:.2f}x")
