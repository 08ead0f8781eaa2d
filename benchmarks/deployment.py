"""Whole `predict` commands beside Ultralytics': speed, start-up and memory.

    python benchmarks/deployment.py --peer PEER_ENV/bin/python --ours UWDET_N.ckpt --yolo26n FILE.pt --yolo11n FILE.pt
        --images FOLDER --video VIDEO [MEASURE ...]

Use an idle machine. docs/performance.md describes each measure.
"""

import argparse
import itertools
import json
import shutil
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import av
from footage import write_hd, write_looped
from racing import QUIET, Run, race, run_command, run_measures

from lightning_uwdet.core.images import list_images

SIZE = 640
SQUARE, WIDE = (SIZE, SIZE), (384, SIZE)
PEER_BATCHES = (1, 4)
PILOT_IMAGES = 48


class Deployment:
    """The measures. Neither side draws, unless the measure says so, and both write their boxes to a file."""

    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch = options, scratch
        self.names = (scratch / f"item{number}" for number in itertools.count())
        self.folder, self.pilot = self._copy_images(options.count), self._copy_images(PILOT_IMAGES)
        self.ours, self.video = cache(self._our_export), cache(self._video)
        self.peer, self.peer_export = cache(self._faster_peer_export), cache(self._peer_export)

    def folder_speed(self) -> None:
        """`uwdet-n` against YOLO26n on a folder."""
        self._race("a folder", self.folder, self.options.count, SQUARE)

    def video_speed(self) -> None:
        """The same on 1080p video, for which the peer gets a rectangular export."""
        self._race("1080p video", *self.video(), WIDE)

    def drawn_video(self) -> None:
        """The same, with a drawn copy of the video."""
        self._race("1080p video, drawn", *self.video(), WIDE, draw=True)

    def same_weights(self) -> None:
        """YOLO11n on both sides."""
        weights, count = self.options.yolo11n, self.options.count
        sides = {
            "ours, OpenVINO": partial(self._our_run, self.ours(weights), self.folder),
            "ours, torch": partial(self._our_run, weights, self.folder),
            "Ultralytics, OpenVINO": partial(self._peer_run, *self.peer(weights, SQUARE), self.folder),
            "Ultralytics, default": partial(self._peer_run, weights, SQUARE, 1, self.folder),
        }
        self._report("YOLO11n on a folder", sides, count)

    def start(self) -> None:
        """Whole commands on one image, which is a little longer than to the first detection."""
        image, ours = list_images(self.pilot)[0], self.options.ours
        sides = {
            "uwdet-n, OpenVINO": lambda: self._our_run(self.ours(ours), image).seconds,
            "uwdet-n, ONNX Runtime": lambda: self._our_run(self.ours(ours, "onnx"), image).seconds,
            "Ultralytics YOLO26n, OpenVINO": lambda: (
                self._peer_run(self.peer_export(self.options.yolo26n, SQUARE, 1), SQUARE, 1, image).seconds
            ),
        }
        for side in sides.values():
            side()
        race("one image, seconds", sides, 5, lower_is_better=True)

    def long_video(self) -> None:
        """Memory over 100,000 frames. A small input keeps this to minutes; what is kept for each frame is the same."""
        video = write_looped(self.options.video, next(self.names).with_suffix(".mp4"), 100_000)
        flags = ["--model", self.ours(self.options.ours), "--source", video, "--image_size", 128]
        for verb, extra in (("predict", ["--draw", "false"]), ("count", ["--rate", "null"])):
            run = self._uwdet(verb, *flags, *extra)
            tenth = len(run.megabytes) // 10
            peaks = [f"{max(run.megabytes[index * tenth : (index + 1) * tenth]):.0f}" for index in range(10)]
            print(f"{verb}, {run.seconds:.0f} s; peak MB {max(run.megabytes):.0f}, and by tenth: {' '.join(peaks)}")

    def _race(self, title: str, source: Path, count: int, shape: tuple[int, int], *, draw: bool = False) -> None:
        sides = {
            "uwdet-n": partial(self._our_run, self.ours(self.options.ours), source, draw=draw),
            "Ultralytics YOLO26n": partial(self._peer_run, *self.peer(self.options.yolo26n, shape), source, draw=draw),
        }
        self._report(title, sides, count)

    def _report(self, title: str, sides: dict[str, Callable[[], Run]], count: int) -> None:
        peaks = dict.fromkeys(sides, 0.0)

        def rate(name: str) -> float:
            run = sides[name]()
            peaks[name] = max(peaks[name], *run.megabytes)
            return count / run.seconds

        race(f"{title}, {count} images, images/s", {name: partial(rate, name) for name in sides}, self.options.rounds)
        print("  peak MB:", ", ".join(f"{name} {peak:.0f}" for name, peak in peaks.items()))

    def _our_export(self, weights: Path, engine: str = "openvino") -> Path:
        return json.loads(self._uwdet("export", "--model", weights, "--format", engine, "--json").output)["model"]

    def _faster_peer_export(self, weights: Path, shape: tuple[int, int]) -> tuple[Path, tuple[int, int], int]:
        """Return the peer's faster export, with its shape and batch: in batches, it runs parallel requests."""
        exports = [(self.peer_export(weights, shape, batch), shape, batch) for batch in PEER_BATCHES]
        rates = [json.loads(self._peer_run(*export, self.pilot).output) for export in exports]
        print(f"the peer's {weights.stem} at {shape}, once warm, in batches of {PEER_BATCHES}: {rates} images/s")
        return exports[rates.index(max(rates))]

    def _peer_export(self, weights: Path, shape: tuple[int, int], batch: int) -> Path:
        copy = shutil.copy(weights, next(self.names).with_suffix(".pt"))  # it writes beside its input
        return json.loads(self._peer_task("export_weights", weights=copy, shape=shape, batch=batch).output)

    def _our_run(self, model: Path, source: Path, *, draw: bool = False) -> Run:
        return self._uwdet("predict", "--model", model, "--source", source, "--image_size", SIZE, "--draw", draw)

    def _peer_run(self, model: Path, shape: tuple[int, int], batch: int, source: Path, *, draw: bool = False) -> Run:
        return self._peer_task("predict", model=model, source=source, shape=shape, batch=batch, draw=draw)

    def _uwdet(self, *arguments: object) -> Run:
        return self._run(sys.executable, "-m", "lightning_uwdet", *arguments, "--output", next(self.names))

    def _peer_task(self, task: str, **options: object) -> Run:
        script, result = Path(__file__).with_name("peer_side.py").absolute(), next(self.names)
        run = self._run(self.options.peer, script, task, json.dumps(options, default=str), result)
        return run._replace(output=result.read_text())

    def _run(self, *command: object) -> Run:
        return run_command(command, self.scratch, QUIET | {"YOLO_CONFIG_DIR": str(self.scratch)})

    def _copy_images(self, count: int) -> Path:
        (folder := next(self.names)).mkdir()
        for index, image in zip(range(count), itertools.cycle(list_images(self.options.images))):
            shutil.copy(image, folder / f"{index:05}{image.suffix}")
        return folder

    def _video(self) -> tuple[Path, int]:
        clip = write_hd(self.options.video, next(self.names).with_suffix(".mp4"), 300)
        path = write_looped(clip, next(self.names).with_suffix(".mp4"), 900)
        with av.open(str(path)) as container:
            return path, container.streams.video[0].frames


def main() -> None:
    """Run the measures that were asked for."""
    measures = ("start", "folder_speed", "video_speed", "drawn_video", "same_weights", "long_video")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for flag in ("peer", "ours", "yolo26n", "yolo11n", "images", "video"):
        parser.add_argument(f"--{flag}", required=True, type=lambda path: Path(path).absolute())
    parser.add_argument("--count", type=int, default=1000, help="images in the folder, repeated if need be")
    parser.add_argument("--rounds", type=int, default=1)
    run_measures(parser, Deployment, measures)


if __name__ == "__main__":
    main()
