"""Making test footage out of any short video."""

from fractions import Fraction
from itertools import islice
from pathlib import Path

import av
import numpy as np

RATE = 30


def write_hd(source: Path, path: Path, frames: int) -> Path:
    """Write the first frames as 1080p H.264 at 8 Mbit/s, with a sensor's noise, which enlarged video lacks."""
    noise = np.random.default_rng(0).integers(0, 5, (1080 + frames, 1920), np.uint8)
    options = {"preset": "superfast", "b": "8M", "g": str(2 * RATE)}
    with av.open(str(source)) as reader, av.open(str(path), "w") as writer:
        stream = writer.add_stream("libx264", RATE, options=options, width=1920, height=1080)
        for index, frame in enumerate(islice(reader.decode(video=0), frames)):
            planes = frame.reformat(1920, 1080, "yuv420p").to_ndarray()
            planes[:1080] = np.minimum(planes[:1080], 250) + noise[index : index + 1080]
            writer.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        writer.mux(stream.encode(None))
    return path


def write_looped(source: Path, path: Path, frames: int) -> Path:
    """Repeat a video's packets, without encoding them again, until there are at least this many."""
    with av.open(str(path), "w") as writer:
        stream, written, offset = None, 0, Fraction(0)
        while written < frames:
            with av.open(str(source)) as reader:
                original = reader.streams.video[0]
                stream = stream or writer.add_stream_from_template(original)
                shift, count = round(offset / original.time_base), 0
                for packet in reader.demux(original):
                    if packet.size:
                        packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                        writer.mux(packet)
                        count += 1
                written, offset = written + count, offset + count / original.average_rate
    return path
