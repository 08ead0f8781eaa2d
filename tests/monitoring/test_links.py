"""The broadband link against a real broker, and the slow link against real commands."""

import sys
import time
from contextlib import closing, contextmanager
from itertools import pairwise
from types import SimpleNamespace

import psutil
import pytest

from lightning_uwdet.monitoring.crew import Crew
from lightning_uwdet.monitoring.fallback import Relay
from lightning_uwdet.monitoring.mqtt import Link
from lightning_uwdet.monitoring.outbox import Outbox
from lightning_uwdet.monitoring.payloads import Payload
from lightning_uwdet.monitoring.settings import Broker, Fallback
from lightning_uwdet.monitoring.uplink import Uplink
from tests.monitoring.brokers import wait_for
from tests.monitoring.farms import make_record

PASSWORD = "hunter2 @/#"


@pytest.fixture
def outbox(tmp_path):
    """Fifty records, of which the first three have a short payload."""
    with closing(Outbox(tmp_path)) as outbox:
        outbox.add([(make_record(n), [Payload(str(n), False, bytes([n]))] * (n <= 3)) for n in range(1, 51)], 0)
        yield outbox


@contextmanager
def running(work):
    crew = Crew()
    crew.start("link", lambda: work(crew.stop))
    try:
        yield
    finally:
        crew.join(60)
    assert crew.failure is None


def publishing(outbox, config, require_subscriber=True):
    def publish(stop):
        link = Link(Broker(**config), "broker", stop)
        Uplink(link, outbox, "uwdet/records", require_subscriber=require_subscriber).run()

    return running(publish)


def relaying(outbox, command, uplink=None, **settings):
    return running(Relay(Fallback([str(word) for word in command], **settings), outbox, uplink, {"SECRET"}).run)


@pytest.fixture
def secured(broker, monkeypatch):
    """The settings for a broker with TLS and a password."""
    monkeypatch.setenv("SECRET", PASSWORD)
    broker.require_password("buoy", PASSWORD)
    certificate = broker.use_tls()
    broker.start()
    login = {"username": "buoy", "password_env": "SECRET"}
    return {"host": "127.0.0.1", "port": broker.port, "ca_file": str(certificate), **login}


def test_records_arrive_in_order_over_tls_with_a_password(broker, secured, outbox):
    shore = broker.subscribe(login=("buoy", PASSWORD), ca_file=secured["ca_file"])
    with publishing(outbox, secured):
        wait_for(lambda: len(shore.records) == 50 and not outbox.backlog)
    assert shore.numbers == list(range(1, 51))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"username": "other"}, "refused the connection: Not authorized"),
        ({"ca_file": None}, "certificate verify failed"),
        ({"host": "localhost"}, "Hostname mismatch"),
    ],
)
def test_a_wrong_login_or_certificate_is_named_and_sends_nothing(secured, outbox, caplog, change, message):
    with publishing(outbox, secured | change, require_subscriber=False):
        wait_for(lambda: caplog.text)
    assert message in caplog.text
    assert "hunter2" not in caplog.text
    assert outbox.backlog == 50


def test_what_the_broker_refuses_is_kept_until_it_is_allowed(broker, outbox, caplog):
    rules = broker.folder / "acl"
    rules.write_text("topic read #\n")
    broker.settings.append(f"acl_file {rules}")
    shore = broker.start().subscribe()
    with publishing(outbox, broker.config):
        wait_for(lambda: "refuses records on 'uwdet/records' (Not authorized)" in caplog.text)
        assert (outbox.backlog, shore.records) == (50, [])
        broker.stop()
        rules.write_text("topic readwrite #\n")
        broker.start()
        wait_for(lambda: len(shore.records) >= 50 and not outbox.backlog)
    assert shore.numbers == list(range(1, 51))


def test_records_wait_for_a_subscriber(broker, outbox, caplog):
    with publishing(outbox, broker.start().config):
        wait_for(lambda: "nobody subscribes" in caplog.text)
        assert outbox.backlog == 50
        shore = broker.subscribe()
        wait_for(lambda: len(shore.records) >= 50)
    assert shore.numbers == list(range(1, 51))


def test_they_need_not(broker, outbox):
    with publishing(outbox, broker.start().config, require_subscriber=False):
        assert wait_for(lambda: outbox.progress.sent == 50)


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def test_the_modem_gets_its_arguments_as_they_are_and_no_password(outbox, tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", PASSWORD)
    script = "import os, sys; print(*sys.argv[2:], os.getenv('SECRET'), file=open(sys.argv[1], 'a'))"
    command = [sys.executable, "-Sc", script, tmp_path / "air", "$HOME; {x}", "AT+SEND={payload}"]
    with relaying(outbox, command, interval_seconds=0.01):
        wait_for(lambda: outbox.next_payload() is None)
    assert lines(tmp_path / "air") == [f"$HOME; {{x}} AT+SEND=0{n} None" for n in (1, 2, 3)]
    assert outbox.backlog == 50


def test_a_command_that_hangs_or_fails_loses_nothing_and_keeps_the_rate(outbox, tmp_path, caplog):
    script = """
    cd "$0"; echo "$1 $(date +%s.%N)" >> air
    case $(wc -l < air) in 1) sleep 600 & echo $! > child; wait;; 2) exit 3;; esac
    """
    with relaying(outbox, ["sh", "-c", script, tmp_path], interval_seconds=0.2, timeout_seconds=1):
        wait_for(lambda: outbox.next_payload() is None)
    payloads, times = zip(*map(str.split, lines(tmp_path / "air")), strict=True)
    assert payloads == ("01", "02", "03", "01", "02")
    assert min(float(later) - float(earlier) for earlier, later in pairwise(times)) >= 0.2
    assert "was killed" in caplog.text
    assert "status 3" in caplog.text
    child = int((tmp_path / "child").read_text())
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE


def test_the_rate_outlasts_a_restart_and_a_step_of_the_clock(outbox, tmp_path, monkeypatch):
    command = ["sh", "-c", 'echo "$1" >> "$0"', tmp_path / "air"]
    with relaying(outbox, command, interval_seconds=3600):
        wait_for(lambda: lines(tmp_path / "air"))
    outbox.close()
    monkeypatch.setattr(time, "time", lambda: 4e9)
    with closing(Outbox(tmp_path)) as again, relaying(again, command, interval_seconds=3600):
        time.sleep(0.4)
    assert lines(tmp_path / "air") == ["01"]


def test_the_modem_rests_while_the_broker_acknowledges(outbox, tmp_path):
    uplink = SimpleNamespace(acknowledged_at=float("inf"))
    with relaying(outbox, ["sh", "-c", 'echo "$1" >> "$0"', tmp_path / "air"], uplink, after_seconds=0.1):
        time.sleep(0.4)
        assert lines(tmp_path / "air") == []
        uplink.acknowledged_at = time.monotonic()
        assert wait_for(lambda: lines(tmp_path / "air")) == ["01"]
