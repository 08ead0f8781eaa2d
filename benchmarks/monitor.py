"""How many 1080p cameras the real `monitor` command holds, and at what cost.

    python -m benchmarks.monitor --model uwdet-n.xml --video cage.mp4 --streams 6 --seconds 600

The video is encoded once as an IP camera would: 1080p H.264 at 25 frames a second and 4 Mbit/s, with no B-frames.
RTSP cameras in this process then send it over and over on loopback. They share the monitor's cores. Linux only.
"""

import argparse
import itertools
import json
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import av
import psutil

from tests.monitoring.cameras import RtspCamera, write_clip
from tests.monitoring.farms import Farm, cage, seconds

RATE, WINDOW_SECONDS, MAX_LAG_SECONDS = 2, 5, 2
CAMERA_RATE, KILOBITS, CLIP_SECONDS = 25, 4000, 12


def camera_clip(video: Path, keyframe_seconds: float, folder: Path) -> Path:
    """Return the clip that the cameras send, which is kept in `folder` for later runs."""
    clip = folder / f"{video.stem}-1080p-{keyframe_seconds:g}s.ts"
    if not clip.exists():
        with av.open(video) as source:
            frames = itertools.islice(source.decode(video=0), CAMERA_RATE * CLIP_SECONDS)
            pictures = (frame.to_ndarray(width=1920, height=1080, format="rgb24") for frame in frames)
            rate_control = f"bitrate={KILOBITS}:vbv-maxrate={KILOBITS}:vbv-bufsize={KILOBITS}"
            x264 = f"keyint={round(keyframe_seconds * CAMERA_RATE)}:bframes=0:{rate_control}"
            write_clip(clip, pictures, CAMERA_RATE, x264, preset="veryfast")
    return clip


def queued_seconds(ports: set[int]) -> float:
    """Return the most video that waits in one camera's socket, which is lag that the monitor cannot see."""
    waiting = dict.fromkeys(ports, 0)
    for line in Path("/proc/net/tcp").read_text().splitlines()[1:]:
        _, here, there, _, queues, *_ = line.split()
        for port in ports & {int(address.partition(":")[2], 16) for address in (here, there)}:
            waiting[port] += sum(int(size, 16) for size in queues.split(":"))
    return max(waiting.values()) * 8 / 1000 / KILOBITS


def measure(model: Path, clip: Path, streams: int, duration: float, settings: dict) -> dict:
    """Run the monitor, and return its figures for the whole windows after every camera has connected."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as opened:
        cameras = [opened.enter_context(RtspCamera(clip)) for _ in range(streams)]
        farm = Farm(Path(folder), model).configure(
            cages=[cage(f"cage {index}", top=camera.url) for index, camera in enumerate(cameras)],
            **{"rate": RATE, "window_seconds": WINDOW_SECONDS, "max_streams": streams} | settings,
        )
        opened.callback(farm.start().kill)
        process = psutil.Process(farm.process.pid)
        farm.wait_until(lambda: all(camera.viewers for camera in cameras))
        began, senders_before, monitor_before = time.time(), time.process_time(), sum(process.cpu_times()[:2])
        start = (began // WINDOW_SECONDS + 2) * WINDOW_SECONDS  # after the first keyframe, and compiling
        memory, queued = [], []
        while time.time() < start + duration + 1:
            time.sleep(0.5)
            if time.time() > start:
                memory.append(process.memory_info().rss / 1e6)
                queued.append(queued_seconds({camera.port for camera in cameras}))
        elapsed = time.time() - began
        senders, monitor = time.process_time() - senders_before, sum(process.cpu_times()[:2]) - monitor_before
        totals = farm.stop()
        records = [record for record in farm.records if start <= seconds(record["start"]) < start + duration]
    windows = [record["cameras"][0] for record in records]
    lags = [window["lag_seconds"] or 0 for window in windows]
    rate = sum(window["frames"] for window in windows) / len(windows) / WINDOW_SECONDS
    coverage = min(window["coverage"] for window in windows)
    tenth = max(len(memory) // 10, 1)
    return {
        "streams": streams,
        "holds": coverage == 1 and rate >= 0.98 * RATE and max(lags) + max(queued) < MAX_LAG_SECONDS,
        "frames_a_second_each": round(rate, 3),
        "lowest_coverage": coverage,
        "gaps": [gap for window in windows for gap in window["gaps"]][:10],
        "longest_lag_seconds": max(lags),
        "median_window_lag_seconds": round(statistics.median(lags), 3),
        "longest_socket_queue_seconds": round(max(queued), 3),
        "longest_sender_delay_seconds": round(max(camera.latest for camera in cameras), 3),
        "memory_mb_by_tenth": [round(max(memory[at : at + tenth]), 1) for at in range(0, 10 * tenth, tenth)],
        "monitor_cores": round(monitor / elapsed, 3),
        "decoding_share": round(totals["decoding_seconds"] / monitor, 3),
        "sender_cores": round(senders / elapsed, 3),
        "boxes_a_frame": round(
            statistics.mean(sum(c["mean_count"] for c in (one["counts"] or {}).values()) for one in windows), 1
        ),
    }


def main() -> None:
    """Print one line of JSON for each number of streams."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--video", type=Path, required=True, help="Any footage, ideally with fish.")
    parser.add_argument("--streams", type=int, nargs="+", default=[6])
    parser.add_argument("--seconds", type=int, default=600, help=f"A multiple of {WINDOW_SECONDS}.")
    parser.add_argument("--keyframe_seconds", type=float, default=2)
    parser.add_argument("--clips", type=Path, default=Path("runs"), help="Where the encoded clip is kept.")
    parser.add_argument("--settings", type=json.loads, default={}, help="More of the monitor's settings, as JSON.")
    arguments = parser.parse_args()
    arguments.clips.mkdir(exist_ok=True)
    clip = camera_clip(arguments.video, arguments.keyframe_seconds, arguments.clips)
    settings = {"image_size": 640} | arguments.settings
    for streams in arguments.streams:
        print(json.dumps(measure(arguments.model, clip, streams, arguments.seconds, settings)), flush=True)


if __name__ == "__main__":
    main()
