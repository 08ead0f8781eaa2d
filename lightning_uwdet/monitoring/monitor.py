"""The `monitor` function: its settings, their checks, and the signals that stop it."""

import math
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning_uwdet.core.extras import needs_extra
from lightning_uwdet.monitoring.settings import (
    DEFAULT_OUTPUT,
    Broker,
    Cage,
    Fallback,
    Recording,
    Rule,
    Sensor,
    Settings,
    read_section,
    read_sections,
)
from lightning_uwdet.monitoring.status import Totals

# Under dict[str, Any], the command line would read each string as YAML once more, and turn "010" into 10.
if TYPE_CHECKING:
    Section = dict[str, Any]
else:
    Section = dict


def monitor(
    *,
    model: str | Path,
    cages: list[Section],
    output: str | Path = DEFAULT_OUTPUT,
    site: str | None = None,
    rate: float = 2,
    window_seconds: float = 60,
    turn_seconds: float | None = None,
    max_streams: int = 6,
    score_threshold: float | None = None,
    image_size: int | None = None,
    frozen_seconds: float | None = 10,
    silent_seconds: float = 30,
    broker: Section | None = None,
    topic: str = "uwdet/records",
    require_subscriber: bool = True,
    fallback: Section | None = None,
    sensors: list[Section] | None = None,
    sensor_broker: Section | None = None,
    rules: list[Section] | None = None,
    recording: Section | None = None,
    status_seconds: float = 60,
    duration: float | None = None,
) -> Totals:
    """Watch cages in turn, and store and publish a record for each cage and window, until SIGTERM or Ctrl-C.

    Args:
        model: An export, or any other model file.
        cages: Each has a name and cameras. A camera has a name, a source, and may have password_env and
            allow_clear_password.
        output: The folder for the database. A later run carries on in it.
        site: This monitor's name in the records. By default the computer's.
        rate: The frames a second to analyse from each camera.
        window_seconds: The time that a record covers.
        turn_seconds: For how long cages are watched before the next ones are. By default one window.
        max_streams: The most cameras to analyse at once.
        score_threshold: The score from which a box counts. By default the model's calibrated one, or else its usual.
        image_size: The long side to which frames are scaled. By default the model's.
        frozen_seconds: A picture that stays the same for this long is a gap. With null it is counted.
        silent_seconds: A camera that gives no usable picture for this long raises an alert.
        broker: Where records are published: host, port, tls, ca_file, username, password_env, allow_clear_password.
            Without one they are only stored.
        topic: The MQTT topic for records.
        require_subscriber: Keep a record for as long as the broker reports that nobody subscribes to the topic.
        fallback: The slow link: command, interval_seconds, after_seconds, timeout_seconds.
        sensors: Values that arrive over MQTT: name, topic, cage, field, time_field, max_age_seconds.
        sensor_broker: Where they arrive, if not at `broker`.
        rules: Ranges outside which there is an alert: count or reading, min, max, cage, statistic.
        recording: What video to keep: raw, boxes, folder, max_gb, keep_free_gb, segment_seconds.
        status_seconds: The time between status lines.
        duration: Stop after this many seconds.
    """
    main_broker = None if broker is None else read_section(Broker, broker, "broker")
    settings = Settings(
        model=model,
        cages=read_sections(Cage, cages, "cages"),
        output=Path(output).expanduser(),
        site=site or socket.gethostname(),
        rate=rate,
        window_seconds=window_seconds,
        turn_seconds=window_seconds if turn_seconds is None else turn_seconds,
        max_streams=max_streams,
        score_threshold=score_threshold,
        image_size=image_size,
        frozen_seconds=math.inf if frozen_seconds is None else frozen_seconds,
        silent_seconds=silent_seconds,
        broker=main_broker,
        topic=topic,
        require_subscriber=require_subscriber,
        fallback=None if fallback is None else read_section(Fallback, fallback, "fallback"),
        sensors=read_sections(Sensor, sensors, "sensors"),
        sensor_broker=main_broker if sensor_broker is None else read_section(Broker, sensor_broker, "sensor_broker"),
        rules=read_sections(Rule, rules, "rules"),
        recording=read_section(Recording, recording or {}, "recording"),
        status_seconds=status_seconds,
        duration=math.inf if duration is None else duration,
    )
    with _stop_on_signals() as stop:
        with needs_extra("monitor"):  # imported only now, so that --help is quick and needs no extra
            from lightning_uwdet.monitoring.assembly import assemble
        with assemble(settings) as service:
            return service.run(stop, settings.status_seconds, settings.duration)


@contextmanager
def _stop_on_signals() -> Iterator[threading.Event]:
    stop = threading.Event()

    def on_signal(*_: object) -> None:
        threading.Thread(target=stop.set).start()  # this thread may have been interrupted inside the event's lock

    signals = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    earlier = {number: signal.signal(number, on_signal) for number in signals}
    try:
        yield stop
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
