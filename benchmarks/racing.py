"""Measuring rivals in turn, so that a slow minute of the machine hits them all."""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

QUIET = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "OPENVINO_TELEMETRY_OPTOUT": "1"}
"""An environment in which the peer neither installs nor sends anything."""


class Run(NamedTuple):
    """A finished command, with its resident memory fifty times a second."""

    seconds: float
    megabytes: list[float]
    output: str


def run_command(command: Sequence[object], folder: Path, variables: dict[str, str]) -> Run:
    """Run a command in `folder`, with these variables added to its environment. A failure ends the benchmark."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start, megabytes = time.perf_counter(), []
        child = psutil.Popen([*map(str, command)], cwd=folder, env=os.environ | variables, stdout=output, stderr=errors)
        while child.poll() is None:
            megabytes.append(child.memory_info().rss / 1e6)
            time.sleep(0.02)
        seconds = time.perf_counter() - start
        output.seek(0), errors.seek(0)
        if child.returncode:
            sys.exit(f"{command} failed:\n{errors.read()[-3000:]}")
        return Run(seconds, megabytes, output.read())


def race(title: str, sides: dict[str, Callable[[], float]], rounds: int, *, lower_is_better: bool = False) -> None:
    """Measure the sides in turn, and print each one's median beside the last side's."""
    results = list(zip(*([measure() for measure in sides.values()] for _ in range(rounds)), strict=True))
    peer = statistics.median(results[-1])
    print(title)
    for name, values in zip(sides, results, strict=True):
        median = statistics.median(values)
        ratio = peer / median if lower_is_better else median / peer
        print(f"  {name:<32}{median:8.2f}  ({min(values):.2f} to {max(values):.2f})  {ratio:.2f}x")


def run_measures(parser: argparse.ArgumentParser, kind: Callable[..., object], measures: Sequence[str]) -> None:
    """Call the methods of `kind(options, scratch folder)` that the command line names, or else all `measures`."""
    parser.add_argument("measures", nargs="*", help=f"any of {', '.join(measures)}; by default all")
    options = parser.parse_args()
    if unknown := set(options.measures) - set(measures):
        parser.error(f"no such measure: {', '.join(unknown)}")
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = kind(options, Path(scratch))
        for measure in options.measures or measures:
            getattr(benchmark, measure)()
