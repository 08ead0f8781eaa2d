"""What a window, a start and an export cost the monitor as its backlog grows.

python -m benchmarks.monitor_outbox --records 1000 200000
"""

import argparse
import json
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil

from lightning_uwdet import export_records
from lightning_uwdet.monitoring.outbox import Outbox
from lightning_uwdet.monitoring.payloads import Payload
from lightning_uwdet.monitoring.records import CameraRecord
from tests.monitoring.farms import make_record

WINDOWS = 200


def add(outbox: Outbox, count: int) -> None:
    """Store records of a cage with two cameras and three classes."""
    first, rows = outbox.progress.stored + 1, []
    for number in range(first, first + count):
        record = make_record(number, {"salmon": (40, 21.1234), "wrasse": (3, 0.1234), "lumpfish": (2, 0.1234)})
        record.cameras = [CameraRecord(name, 1.0, 120, 0.123, record.counts, []) for name in ("top", "bottom")]
        rows.append((record, [Payload("summary", False, bytes(51))]))
    outbox.add(rows, 0)


def measure(records: int, folder: Path) -> dict:
    """Return processor times, with the database in the system's cache."""
    with closing(Outbox(folder)) as outbox:
        while outbox.backlog < records:
            add(outbox, min(1000, records - outbox.backlog))
    began = time.process_time()
    with closing(Outbox(folder)) as outbox:
        opened = time.process_time()
        for _ in range(WINDOWS):
            add(outbox, 1)
            outbox.mark_sent(outbox.unsent(1)[0][0])
        stored = time.process_time()
    export_records(folder, folder / "tables")
    return {
        "records": records,
        "database_mb": round(outbox.path.stat().st_size / 1e6, 1),
        "start_seconds": round(opened - began, 3),
        "window_ms": round(1000 * (stored - opened) / WINDOWS, 2),
        "export_seconds": round(time.process_time() - stored, 2),
        "memory_mb": round(psutil.Process().memory_info().rss / 1e6),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, nargs="+", default=[1000, 200_000])
    for size in parser.parse_args().records:
        with tempfile.TemporaryDirectory() as scratch:
            print(json.dumps(measure(size, Path(scratch))), flush=True)
