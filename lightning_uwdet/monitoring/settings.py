"""The sections of the monitor's config file."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from lightning_uwdet.core.errors import UwdetError, check_range, closest_match

DEFAULT_OUTPUT = "runs/monitor"

MAX_NAMES = 255
"""A short payload has one byte for a cage, and one for a camera or sensor within it."""


AnySection = TypeVar("AnySection", bound="_Section")


class _Section(msgspec.Struct, forbid_unknown_fields=True):
    pass


class Camera(_Section):
    """One video source.

    Attributes:
        name: Its name within the cage.
        source: An `rtsp://`, `udp://` or `http://` address, or a video file, which is played once at its true speed.
        password_env: The environment variable that holds the password of the user named in the address.
        allow_clear_password: Answer a camera that asks for its password unencrypted (Basic authentication).
    """

    name: str
    source: str
    password_env: str | None = None
    allow_clear_password: bool = False

    def __repr__(self) -> str:
        return f"Camera({self.name!r})"


class Cage(_Section):
    """Cameras that are watched together.

    Attributes:
        name: Its name in the records.
        cameras: At least one.
    """

    name: str
    cameras: list[Camera]

    def __post_init__(self) -> None:
        check_names(f"the cameras of cage {self.name}", [camera.name for camera in self.cameras])


class Broker(_Section):
    """An MQTT 5 broker.

    Attributes:
        host: Its name or address.
        port: By default 8883, or 1883 without TLS.
        tls: Encrypt, and check the broker's certificate and name.
        ca_file: The authority that signed that certificate, if the system does not know it.
        username: The account, if the broker needs one.
        password_env: The environment variable that holds its password.
        allow_clear_password: Send the password even without TLS.
    """

    host: str
    port: int | None = None
    tls: bool = True
    ca_file: str | None = None
    username: str | None = None
    password_env: str | None = None
    allow_clear_password: bool = False

    def __post_init__(self) -> None:
        if not self.host or set(self.host) & set("/@ ") or self.host.count(":") == 1:
            raise UwdetError("a broker's host is a name or an address alone; port and username are settings too.")
        if self.port is not None:
            check_range("a broker's port", self.port, 1, 65535)
        if self.password_env and not self.username:
            raise UwdetError("a broker with a password_env needs a username.")
        if self.ca_file and not self.tls:
            raise UwdetError("a broker with a ca_file needs tls: true.")
        if self.password_env and not (self.tls or self.allow_clear_password):
            raise UwdetError(
                "without TLS the broker's password would travel unencrypted. Set tls: true, or on a network that you "
                "trust, allow_clear_password: true."
            )


class Fallback(_Section):
    """The slow link, for when records do not reach the broker.

    Attributes:
        command: A program and its arguments, run without a shell. The payload, in hexadecimal, takes the place of
            `{payload}`, or else comes last. Status 0 means sent.
        interval_seconds: The least time from one run's end to the next one's start.
        after_seconds: How long records must have waited with no acknowledgement.
        timeout_seconds: A command that takes longer is killed.
    """

    command: list[str]
    interval_seconds: float = 300
    after_seconds: float = 60
    timeout_seconds: float = 30

    def __post_init__(self) -> None:
        if not self.command:
            raise UwdetError("fallback.command is empty. Write it as a list, such as [lora-send, '{payload}'].")
        check_range("fallback.interval_seconds", self.interval_seconds, 0.01)
        check_range("fallback.after_seconds", self.after_seconds, 0)
        check_range("fallback.timeout_seconds", self.timeout_seconds, 0.01)


class Sensor(_Section):
    """A value that arrives on an MQTT topic, as a bare number or in a JSON object.

    Attributes:
        name: Its name in records and rules.
        topic: Where it arrives. Several sensors may share one.
        cage: The cage that it belongs to. By default all of them.
        field: Its key in a JSON object, with dots between nested keys. By default its name.
        time_field: The key of the time of measurement, which is used where a message has it.
        max_age_seconds: An older value is stale.
    """

    name: str
    topic: str
    cage: str | None = None
    field: str | None = None
    time_field: str | None = "time"
    max_age_seconds: float = 300

    def __post_init__(self) -> None:
        check_topic(f"the topic of sensor {self.name}", self.topic)
        check_range(f"max_age_seconds of sensor {self.name}", self.max_age_seconds, 0.01)


class Rule(_Section):
    """A range outside which a count or a reading raises an alert.

    Attributes:
        count: A class of the model.
        reading: A sensor's name, in place of `count`.
        min: The lowest value that is fine.
        max: The highest.
        cage: The cage that it applies to. By default all of them.
        statistic: Which count is compared.
    """

    count: str | None = None
    reading: str | None = None
    min: float | None = None
    max: float | None = None
    cage: str | None = None
    statistic: Literal["max_n", "mean_count"] = "max_n"

    def __post_init__(self) -> None:
        if (self.count is None) == (self.reading is None):
            raise UwdetError("a rule needs either `count: CLASS` or `reading: SENSOR`.")
        limits = [limit for limit in (self.min, self.max) if limit is not None]
        if not limits or not all(map(math.isfinite, limits)):
            raise UwdetError(f"the rule on {self.subject} needs a min, a max or both.")
        if limits != sorted(limits):
            raise UwdetError(f"the rule on {self.subject} has a min of {self.min}, above its max of {self.max}.")

    @property
    def subject(self) -> str:
        """The class or sensor."""
        return self.count or self.reading or ""


class Recording(_Section):
    """Video kept beside the records.

    Attributes:
        raw: Keep every camera's own stream, without re-encoding, in and out of its turn.
        boxes: Keep clips of the analysed frames, with their boxes drawn.
        folder: By default `video` in the output folder.
        max_gb: The oldest video is deleted to stay below this size.
        keep_free_gb: It is also deleted to keep this much of the disk free.
        segment_seconds: The length of a file.
    """

    raw: bool = False
    boxes: bool = False
    folder: str | None = None
    max_gb: float = 10
    keep_free_gb: float = 0.5
    segment_seconds: float = 60

    def __post_init__(self) -> None:
        check_range("recording.max_gb", self.max_gb, 1e-5, 1e6)
        check_range("recording.keep_free_gb", self.keep_free_gb, 0, 1e6)
        check_range("recording.segment_seconds", self.segment_seconds, 0.1, 3600)


class Settings(msgspec.Struct):
    """All of them. `monitor` documents each."""

    model: str | Path
    cages: list[Cage]
    output: Path
    site: str
    rate: float
    window_seconds: float
    turn_seconds: float
    max_streams: int
    score_threshold: float | None
    image_size: int | None
    frozen_seconds: float
    silent_seconds: float
    broker: Broker | None
    topic: str
    require_subscriber: bool
    fallback: Fallback | None
    sensors: list[Sensor]
    sensor_broker: Broker | None
    rules: list[Rule]
    recording: Recording
    status_seconds: float
    duration: float

    def __post_init__(self) -> None:
        check_names("cages", [cage.name for cage in self.cages])
        check_topic("topic", self.topic)
        check_range("rate", self.rate, 0.01, 60)
        check_range("window_seconds, at this rate,", self.window_seconds, max(2 / self.rate, 0.5), 3600)
        check_range("turn_seconds", self.turn_seconds, self.window_seconds, 86400)
        check_range("score_threshold", self.score_threshold or 0, 0, 1)
        check_range("frozen_seconds", self.frozen_seconds, 0.1)
        check_range("silent_seconds", self.silent_seconds, 0.1)
        check_range("status_seconds", self.status_seconds, 0.1)
        check_range("duration", self.duration, 0.1)
        if self.sensors and not self.sensor_broker:
            raise UwdetError("sensors need a broker to listen to: set sensor_broker, or broker.")

    @property
    def password_variables(self) -> set[str | None]:
        """The environment variables that hold passwords."""
        of_brokers = {broker.password_env for broker in (self.broker, self.sensor_broker) if broker}
        return of_brokers | {camera.password_env for cage in self.cages for camera in cage.cameras}


def read_section(kind: type[AnySection], given: Any, key: str) -> AnySection:
    """Check the plain values under a key. Errors say where a value is and never quote it, as it may be a password."""
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$")
    hint = ""
    if unknown := re.search(r"unknown field `(.*)`", problem):
        fields = (Camera if place else kind).__struct_fields__
        name = unknown[1] if unknown[1].isidentifier() else "..."
        problem, hint = f"no setting named {name!r}", closest_match(name, fields, cutoff=0)
    elif re.match(r"Expected `str.*got `(int|float|bool)`", problem):
        hint = " Put it in quotes: YAML would read 010 as 8, and no as false."
    raise UwdetError(f"{key}{place.rstrip('`')}: {problem}.{hint}")


def read_sections(kind: type[AnySection], given: list[Any] | None, key: str) -> list[AnySection]:
    """Check a list of sections."""
    return [read_section(kind, one, f"{key}[{index}]") for index, one in enumerate(given or [])]


def applies_to(setting: Sensor | Rule, cage: str) -> bool:
    """Return whether a sensor or a rule concerns the named cage."""
    return setting.cage in (None, cage)


def check_names(what: str, names: Iterable[str], at_least: int = 1) -> None:
    """Raise unless there is a sensible number of names, all different and none blank."""
    uses = Counter(names)
    check_range(f"the number of {what}", uses.total(), at_least, MAX_NAMES)
    for name, count in uses.items():
        if count > 1 or not name.strip():
            raise UwdetError(f"{what} each need a name of their own, and {name!r} is not.")


def check_topic(what: str, topic: str) -> None:
    """Raise unless `topic` names one MQTT topic."""
    if not topic or set(topic) & set("+#\0"):
        raise UwdetError(f"{what} must be one topic, without the wildcards + and #, not {topic!r}.")


def password_from(variable: str, owner: str) -> str:
    """Return the password in an environment variable."""
    if not os.environ.get(variable):
        # The name is left out because people do write the password itself here.
        raise UwdetError(f"the environment variable that password_env names for {owner} is not set.")
    return os.environ[variable]
