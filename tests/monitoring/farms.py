"""Running the real `monitor` command, and reading what it stored without the product's help."""

import contextlib
import json
import os
import sqlite3
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import yaml

from lightning_uwdet.monitoring.records import Count, Record
from tests.monitoring.brokers import wait_for


def cage(name, **sources):
    return {"name": name, "cameras": [{"name": camera, "source": str(url)} for camera, url in sources.items()]}


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def causes(record, camera=0):
    return {gap["cause"] for gap in record["cameras"][camera]["gaps"]}


def max_n(record):
    return record["counts"] and {name: count["max_n"] for name, count in record["counts"].items()}


def assert_no_time_is_left_out(records):
    for name in {record["cage"] for record in records}:
        own = [record for record in records if record["cage"] == name]
        assert all(earlier["end"] == later["start"] for earlier, later in pairwise(own))


def make_record(number=1, counts=None, **fields):
    """`counts` gives each class's MaxN and mean."""
    start = datetime(2026, 5, 1, tzinfo=UTC) + timedelta(minutes=number)
    defaults = {"site": "buoy", "cage": "a", "state": "watched", "coverage": 1.0, "start": start}
    defaults |= {"end": start + timedelta(minutes=1), "cameras": [], "readings": {}, "alerts": []}
    counts = counts and {name: Count(*figures, None) for name, figures in counts.items()}
    return Record(id=f"id{number}", number=number, counts=counts, **defaults | fields)


def stored_records(folder):
    if not (folder / "records.sqlite").exists():
        return []
    with contextlib.closing(sqlite3.connect(f"file:{folder}/records.sqlite?mode=ro", uri=True)) as connection:
        return [json.loads(body) for (body,) in connection.execute("SELECT body FROM records ORDER BY number")]


class Farm:
    """Its windows last a second, and have eight frames."""

    def __init__(self, folder, model):
        self.folder = folder
        self.output = folder / "output"
        self.config = folder / "monitor.yaml"
        self.settings = {"model": str(model), "output": str(self.output), "rate": 8, "window_seconds": 1}
        self.environment = {}
        self.process = None

    def configure(self, **settings):
        self.settings |= settings
        self.config.write_text(yaml.safe_dump(self.settings))
        return self

    def start(self, program=("-m", "lightning_uwdet"), **options):
        command = [sys.executable, *program, "monitor", "--config", self.config, "--json"]
        with (self.folder / "log").open("a") as log:
            environment = os.environ | self.environment
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, env=environment, **options)
        return self

    def stop(self):
        """Send SIGTERM, and return the printed totals."""
        self.process.terminate()
        printed, _ = self.process.communicate()
        assert self.process.returncode == 0, self.log
        return json.loads(printed)

    def kill(self):
        if self.process and self.process.returncode is None:
            self.process.kill()
            self.process.communicate()

    @property
    def log(self):
        return (self.folder / "log").read_text()

    @property
    def records(self):
        return stored_records(self.output)

    def wait_until(self, condition):
        def check():
            assert self.process.poll() is None, self.log
            return condition()

        return wait_for(check)

    def wait_for_record(self, condition, after=0):
        return self.wait_until(lambda: next(filter(condition, self.records[after:]), None))
