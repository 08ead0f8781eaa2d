"""Putting the service together from its settings."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial

from lightning_uwdet.loading import load
from lightning_uwdet.monitoring.cages import CageBook
from lightning_uwdet.monitoring.cameras import Cameras
from lightning_uwdet.monitoring.crew import Crew
from lightning_uwdet.monitoring.fallback import Relay
from lightning_uwdet.monitoring.journal import Journal
from lightning_uwdet.monitoring.mqtt import Link
from lightning_uwdet.monitoring.outbox import Outbox, claim_folder
from lightning_uwdet.monitoring.payloads import Legend
from lightning_uwdet.monitoring.rules import Watch, check_rules
from lightning_uwdet.monitoring.schedule import Schedule
from lightning_uwdet.monitoring.sensors import Gauge, listen
from lightning_uwdet.monitoring.service import Service
from lightning_uwdet.monitoring.settings import Cage, Settings
from lightning_uwdet.monitoring.uplink import Uplink
from lightning_uwdet.monitoring.video_store import VideoStore
from lightning_uwdet.runtime.detector import Detector
from lightning_uwdet.survey.tracking import counting_threshold, weak_threshold


@contextmanager
def assemble(settings: Settings) -> Iterator[Service]:
    """Give a service that is ready to run, and that has its output folder to itself until the block ends."""
    crew = Crew()
    schedule = Schedule(settings.cages, settings.max_streams, settings.window_seconds, settings.turn_seconds)
    gauges = [Gauge(sensor) for sensor in settings.sensors]
    link = Link(settings.broker, "broker", crew.stop) if settings.broker else None
    sensor_link = Link(settings.sensor_broker, "sensors", crew.stop) if gauges and settings.sensor_broker else None
    listener = partial(listen, sensor_link, gauges) if sensor_link else None
    detector, threshold = _load_for_counting(settings)
    legend = _legend(settings, detector.class_names)
    check_rules(settings.rules, settings.sensors, legend)

    with claim_folder(settings.output):
        writers = (settings.recording.raw + settings.recording.boxes) * sum(map(len, legend.cameras.values()))
        store = VideoStore(settings.recording, settings.output, settings.site, writers) if writers else None
        cameras = Cameras(detector, threshold, settings.recording, store)
        books = [_add_cage(cage, cameras, settings) for cage in settings.cages]
        with closing(Outbox(settings.output, store.delete_oldest if store else None)) as outbox:
            uplink = relay = None
            if link:
                uplink = Uplink(link, outbox, settings.topic, require_subscriber=settings.require_subscriber)
            if settings.fallback:
                relay = Relay(settings.fallback, outbox, uplink, settings.password_variables)
                legend.save(settings.output / "legends")
            journal = Journal(outbox, schedule, books, gauges, legend if relay else None)
            yield Service(crew, schedule, journal, cameras, outbox, uplink, relay, listener)


def _load_for_counting(settings: Settings) -> tuple[Detector, float]:
    """Return a detector that reports the weak boxes that keep tracks alive, and the score from which one counts."""
    detector = load(settings.model, image_size=settings.image_size).for_throughput()
    threshold = counting_threshold(detector.card, settings.score_threshold)
    detector.card = replace(detector.card, score_threshold=weak_threshold(threshold))
    return detector, threshold


def _legend(settings: Settings, class_names: list[str]) -> Legend:
    cameras = {cage.name: [camera.name for camera in cage.cameras] for cage in settings.cages}
    return Legend(settings.site, class_names, sorted({sensor.name for sensor in settings.sensors}), cameras)


def _add_cage(cage: Cage, cameras: Cameras, settings: Settings) -> CageBook:
    ledgers = [cameras.add(cage.name, camera, settings.rate, settings.frozen_seconds) for camera in cage.cameras]
    watch = Watch(cage.name, settings.rules, settings.sensors, settings.silent_seconds)
    return CageBook(settings.site, cage.name, ledgers, watch)
