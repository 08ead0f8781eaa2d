import csv
import json
import sqlite3
from contextlib import closing

import pytest

from lightning_uwdet import UwdetError, export_records
from lightning_uwdet.monitoring.outbox import Outbox
from lightning_uwdet.monitoring.payloads import Payload
from lightning_uwdet.monitoring.records import Alert, CameraRecord, Gap, Reading
from tests.monitoring.farms import make_record, stored_records


def fill(folder, count):
    with closing(Outbox(folder)) as outbox:
        first = outbox.progress.stored + 1
        outbox.add([(make_record(number, {"cod": (3, 1.5)}), []) for number in range(first, first + count)], 0)
    return folder / "records.sqlite"


def execute(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement)


def table(folder, name):
    with (folder / f"{name}.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_what_is_not_acknowledged_is_there_after_a_restart(tmp_path):
    fill(tmp_path, 5)
    with closing(Outbox(tmp_path)) as outbox:
        outbox.mark_sent(2)
    with closing(Outbox(tmp_path)) as outbox:
        assert [json.loads(body)["id"] for _, body in outbox.unsent(2)] == ["id3", "id4"]
        assert outbox.backlog == 3
    assert len(stored_records(tmp_path)) == 5


def test_alerts_go_first_and_each_cage_gets_its_newest_summary_in_turn(tmp_path):
    def add(number, *payloads):
        outbox.add([(make_record(number), [Payload(data[:1], data[0] == "!", data.encode()) for data in payloads])], 0)

    def relay(sent=True):
        outbox.mark_attempt(payload := outbox.next_payload(), 0, sent=sent)
        return payload

    with closing(Outbox(tmp_path)) as outbox:
        add(1, "a1", "b1", "c1")
        assert relay() == b"a1"
        add(2, "a2", "b2", "c2", "!2")
        assert [relay(), relay(sent=False), relay(), relay()] == [b"!2", b"b2", b"c2", b"a2"]
        assert outbox.next_payload() == b"b2"
        outbox.mark_sent(2)
        assert outbox.next_payload() is None


def test_a_window_costs_the_same_however_large_the_backlog(tmp_path):
    def steps():
        with closing(Outbox(tmp_path)) as outbox:
            executed = []
            outbox._connection.set_progress_handler(lambda: executed.append(1), 1)
            outbox.add([(make_record(outbox.progress.stored + 1), [Payload("a", False, b"x")])], 0)
            outbox.mark_attempt(outbox.next_payload(), 0, sent=True)
            outbox.mark_sent(outbox.unsent(20)[-1][0])
        return len(executed)

    fill(tmp_path, 50)
    small = steps()
    fill(tmp_path, 5000)
    assert steps() == small


def test_a_newer_format_is_refused_by_name(tmp_path, cli):
    execute(fill(tmp_path, 1), "PRAGMA user_version = 2")
    with pytest.raises(UwdetError, match="format version 2"):
        Outbox(tmp_path)
    assert "format version 2" in cli("records", "--source", tmp_path).stderr


DAMAGE = {
    "emptied": lambda data: b"",
    "header": lambda data: b"x" * 100 + data[100:],
    "cut short": lambda data: data[: len(data) // 2],
    "a page": lambda data: data[: 20 * 4096] + b"\xff" * 4096 + data[21 * 4096 :],
    "its progress": lambda data: data[: 4 * 4096] + bytes(4096) + data[5 * 4096 :],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_database_is_named_and_left_as_it_is(tmp_path, damage):
    path = fill(tmp_path, 600)
    path.write_bytes(damaged := DAMAGE[damage](path.read_bytes()))
    with pytest.raises(UwdetError, match=r"records\.sqlite is damaged.*uwdet records"):
        Outbox(tmp_path)
    assert path.read_bytes() == damaged


@pytest.mark.parametrize("damage", ["cut short", "a page", "its progress"])
def test_the_export_saves_every_record_whose_bytes_survive(tmp_path, damage):
    path = fill(tmp_path, 600)
    path.write_bytes(damaged := DAMAGE[damage](path.read_bytes()))
    pages = damaged[: len(damaged) // 4096 * 4096]
    surviving = [f"id{number}" for number in range(1, 601) if f'"id{number}"'.encode() in pages]
    result = export_records(tmp_path, tmp_path / "tables")
    assert {row["id"] for row in table(result.output, "records")} >= set(surviving[20:])  # page 2 has stale copies
    assert result.records + result.unreadable == 600
    assert result.records > 250
    assert path.read_bytes() == damaged


def test_a_record_whose_text_has_changed_is_neither_sent_nor_exported(tmp_path, cli):
    execute(fill(tmp_path, 3), "UPDATE records SET body = replace(body, '1.5', '7.5') WHERE number = 2")
    with closing(Outbox(tmp_path)) as outbox, pytest.raises(UwdetError, match="record 2 has changed"):
        outbox.unsent(20)
    outcome = cli("records", "--source", tmp_path, "--output", tmp_path / "tables")
    assert (outcome.status, "1 more records could not be read" in outcome.stderr) == (1, True)
    assert [row["number"] for row in table(tmp_path / "tables", "records")] == ["1", "3"]


def test_the_tables_keep_gaps_empty_and_names_as_text_beside_a_running_monitor(tmp_path, cli):
    fill(tmp_path, 2)
    record = make_record(3, cage="=1+1", coverage=0.0, readings={"oxygen": Reading("stale", None, 400.0)})
    record.cameras = [CameraRecord("tóp", 0.0, 0, None, None, [Gap(record.start, record.end, "frozen")])]
    record.alerts = [Alert("camera", "tóp", 60.0, 30.0)]
    with closing(Outbox(tmp_path)) as outbox:
        outbox.add([(record, [])], 0)
        outbox.mark_sent(2)
        assert (
            cli("records", "--source", tmp_path, "--output", tmp_path / "t", "--after", 1, "--json").json["records"]
            == 2
        )

    def columns(name, *keys):
        return [tuple(row[key] for key in keys) for row in table(tmp_path / "t", name)]

    assert columns("records", "number", "sent") == [("2", "True"), ("3", "False")]
    assert columns("counts", "cage", "class", "max_n", "mean_count") == [
        ("a", "cod", "3", "1.5"),
        ("'=1+1", "", "", ""),
    ]
    assert columns("camera_counts", "camera", "frames", "max_n") == [("tóp", "0", "")]
    assert columns("gaps", "start", "seconds", "cause") == [("2026-05-01T00:03:00.000Z", "60.0", "frozen")]
    assert columns("readings", "sensor", "status", "value", "age_seconds") == [("oxygen", "stale", "", "400.0")]
    assert columns("alerts", "kind", "subject", "value", "limit") == [("camera", "tóp", "60.0", "30.0")]
