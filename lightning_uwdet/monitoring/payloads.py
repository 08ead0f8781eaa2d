"""Alerts and summaries in at most 51 bytes, the least that any European LoRaWAN data rate carries, and their decoder.

docs/monitor.md gives the layout.
"""

import binascii
import math
import struct
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, get_args

import msgspec

from lightning_uwdet.core.errors import UwdetError, existing_path
from lightning_uwdet.core.outputs import replace_atomically
from lightning_uwdet.monitoring.records import Alert, AlertKind, Count, Record
from lightning_uwdet.monitoring.settings import DEFAULT_OUTPUT

VERSION = 1

_ALERT_KINDS: tuple[AlertKind, ...] = get_args(AlertKind)
_SUMMARY_TYPE, _ALERT_TYPE = 0, 1
_HEADER = struct.Struct(">BHIIB")  # version and type, legend code, record number, end, cage
_SUMMARY = struct.Struct(">HBBB")  # seconds, coverage, a bit for each kind of alert, part
_ALERT = struct.Struct(">BHff")  # kind, subject, value, limit
_CLASSES_PER_PART = 15
_CLASS_BITS = 18  # ten for MaxN, and eight for the mean as a share of it
_TOO_MANY = 1023
_LARGEST_FLOAT = 3.4e38


class Legend(msgspec.Struct, frozen=True):
    """The names for which a payload has only numbers. `cameras` lists each cage's, in the order of the cages."""

    site: str
    classes: list[str]
    sensors: list[str]
    cameras: dict[str, list[str]]
    format_version: int = VERSION

    @property
    def code(self) -> int:
        """A checksum that every payload carries, so that it is not read with the names of another config."""
        return binascii.crc_hqx(msgspec.json.encode(self), 0)

    def subjects(self, kind: AlertKind, cage: str) -> list[str]:
        """Return what an alert of this kind can be about."""
        return {"count": self.classes, "camera": self.cameras[cage]}.get(kind, self.sensors)

    def save(self, folder: Path) -> None:
        """Write the legend into a folder of them."""
        folder.mkdir(exist_ok=True)
        if not (path := folder / _legend_file(self.code)).exists() or path.read_bytes() != msgspec.json.encode(self):
            with replace_atomically(path) as file:
                file.write(msgspec.json.encode(self))


class Payload(NamedTuple):
    """Bytes for the slow link. While they wait, a newer payload with the same `subject` takes their place."""

    subject: str
    is_alert: bool
    data: bytes


def encode_payloads(record: Record, legend: Legend) -> Iterator[Payload]:
    """Yield a record's new alerts, and its summary if the cage was being watched."""
    for alert in record.alerts:
        if alert.new:
            subject = repr((record.cage, alert.kind, alert.subject, alert.limit))
            yield Payload(subject, True, _header(_ALERT_TYPE, record, legend) + _alert(alert, record, legend))
    if record.state == "watched":
        for part in range(math.ceil(len(legend.classes) / _CLASSES_PER_PART)):
            data = _header(_SUMMARY_TYPE, record, legend) + _summary(part, record, legend)
            yield Payload(repr((record.cage, part)), False, data)


def decode_payload(payload: str | bytes, legends: str | Path = f"{DEFAULT_OUTPUT}/legends") -> dict[str, Any]:
    """Read an alert or a summary that came over the slow link.

    Args:
        payload: Its bytes, or those in hexadecimal.
        legends: A copy of the monitor's `legends` folder, which names the cages, cameras, sensors and classes.

    Returns:
        Plain values, named as in the full record. A count that did not fit is None, beside `at_least`.
    """
    try:
        data = bytes.fromhex(payload) if isinstance(payload, str) else payload
        first, code, number, end, cage_index = _HEADER.unpack_from(data)
        if first >> 4 != VERSION:
            raise UwdetError(f"the payload has format version {first >> 4}, and this release reads version {VERSION}.")
        legend = _read_legend(existing_path(legends, "legends folder"), code)
        cage = list(legend.cameras)[cage_index]
        read = {_SUMMARY_TYPE: _read_summary, _ALERT_TYPE: _read_alert}[first & 15]
        body = read(data[_HEADER.size :], legend, cage)
    except (ValueError, LookupError, struct.error):
        raise UwdetError("not one of the monitor's payloads: it is cut short, damaged or not hexadecimal.") from None
    end_time = msgspec.to_builtins(datetime.fromtimestamp(end, UTC))
    return {"site": legend.site, "number": number, "cage": cage, "end": end_time} | body


def _legend_file(code: int) -> str:
    return f"{code:04x}.json"


def _read_legend(folder: Path, code: int) -> Legend:
    path = folder / _legend_file(code)
    if not path.is_file():
        raise UwdetError(f"this payload needs the legend {path.name}. Copy it from the monitor into {folder}.")
    try:
        legend = msgspec.json.decode(path.read_bytes(), type=Legend)
    except msgspec.DecodeError as error:
        raise UwdetError(f"{path} is not a legend: {error}.") from error
    if legend.code != code:
        raise UwdetError(f"{path} has been changed. Copy it from the monitor again.")
    return legend


def _header(payload_type: int, record: Record, legend: Legend) -> bytes:
    cage = list(legend.cameras).index(record.cage)
    return _HEADER.pack(VERSION << 4 | payload_type, legend.code, record.number, int(record.end.timestamp()), cage)


def _alert(alert: Alert, record: Record, legend: Legend) -> bytes:
    numbers = [x if abs(x) < _LARGEST_FLOAT else math.copysign(math.inf, x) for x in (alert.value, alert.limit)]
    subject = legend.subjects(alert.kind, record.cage).index(alert.subject)
    return _ALERT.pack(_ALERT_KINDS.index(alert.kind), subject, *numbers)


def _read_alert(body: bytes, legend: Legend, cage: str) -> dict[str, Any]:
    kind_index, subject, *numbers = _ALERT.unpack(body)
    kind = _ALERT_KINDS[kind_index]
    value, limit = (float(f"{x:.7g}") if math.isfinite(x) else None for x in numbers)
    return {
        "type": "alert",
        "kind": kind,
        "subject": legend.subjects(kind, cage)[subject],
        "value": value,
        "limit": limit,
    }


def _classes_in(part: int, legend: Legend) -> list[str]:
    return legend.classes[part * _CLASSES_PER_PART :][:_CLASSES_PER_PART]


def _summary(part: int, record: Record, legend: Legend) -> bytes:
    # Rounding must not make a window with a gap look whole, nor one with a frame look unobserved.
    percent = 100 if record.coverage == 1 else min(max(round(100 * record.coverage), 1), 99)
    kinds = sum({1 << _ALERT_KINDS.index(alert.kind) for alert in record.alerts})
    seconds = round((record.end - record.start).total_seconds())
    if record.counts is None:
        return _SUMMARY.pack(seconds, 0, kinds, part)
    names = _classes_in(part, legend)
    packed = sum(_pack_count(record.counts[name]) << _CLASS_BITS * index for index, name in enumerate(names))
    return _SUMMARY.pack(seconds, percent, kinds, part) + packed.to_bytes(_bytes_for(names))


def _read_summary(body: bytes, legend: Legend, cage: str) -> dict[str, Any]:
    seconds, percent, kinds, part = _SUMMARY.unpack_from(body)
    names, tail = _classes_in(part, legend) if percent else [], body[_SUMMARY.size :]
    if len(tail) != _bytes_for(names) or percent > 100:
        raise ValueError("wrong length")
    packed = int.from_bytes(tail)
    counts = {name: _read_count((packed >> _CLASS_BITS * index) % 2**_CLASS_BITS) for index, name in enumerate(names)}
    return {
        "type": "summary",
        "seconds": seconds,
        "coverage": percent / 100,
        "alerts": [kind for index, kind in enumerate(_ALERT_KINDS) if kinds >> index & 1],
        "counts": counts or None,
    }


def _bytes_for(classes: list[str]) -> int:
    return math.ceil(len(classes) * _CLASS_BITS / 8)


def _pack_count(count: Count) -> int:
    if count.max_n >= _TOO_MANY:
        return _TOO_MANY << 8
    return count.max_n << 8 | round(255 * count.mean_count / max(count.max_n, 1))


def _read_count(bits: int) -> dict[str, float | None]:
    max_n, mean_share = divmod(bits, 256)
    if max_n == _TOO_MANY:
        return {"max_n": None, "mean_count": None, "at_least": _TOO_MANY}
    return {"max_n": max_n, "mean_count": round(max_n * mean_share / 255, 3)}
