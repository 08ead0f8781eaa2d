"""A connection to an MQTT broker, driven by the one thread that uses it."""

import ssl
import threading
import time
from collections.abc import Callable
from typing import Any

from lightning_uwdet.core.errors import UwdetError, existing_path
from lightning_uwdet.core.extras import needs_extra
from lightning_uwdet.monitoring.backoff import Backoff
from lightning_uwdet.monitoring.settings import Broker, password_from

with needs_extra("monitor"):
    from paho.mqtt.client import Client, error_string
    from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
    from paho.mqtt.reasoncodes import ReasonCode

_ANSWER_SECONDS = 20
_POLL_SECONDS = 0.1
_LONGEST_WAIT_SECONDS = 30


class Link:
    """Connects again whenever the connection is lost.

    Each connection has a client of its own, so that paho resends nothing behind the outbox's back. The protocol is
    MQTT 5, because under 3.1.1 a broker acknowledges even a message that it refuses.
    """

    client: Client

    def __init__(self, broker: Broker, purpose: str, stop: threading.Event) -> None:
        self._broker = broker
        self._port = broker.port or (8883 if broker.tls else 1883)
        self._password = broker.password_env and password_from(broker.password_env, f"broker {broker.host}")
        self._tls = _tls_context(broker.ca_file) if broker.tls else None
        self.stop = stop
        self.backoff = Backoff(f"{purpose} at {broker.host}:{self._port}", _LONGEST_WAIT_SECONDS)
        self.connected = False

    def run(self, session: Callable[[], None]) -> None:
        """Call `session` on each new connection, until `stop` is set. It ends one by raising `ConnectionError`."""
        while not self.stop.is_set():
            self.client = Client(CallbackAPIVersion.VERSION2, protocol=MQTTProtocolVersion.MQTTv5)
            try:
                self._connect()
                session()
            except (OSError, UnicodeError) as error:  # the second from a host name that cannot be one
                problem = getattr(error, "strerror", None) or str(error)
            else:
                problem = ""
            finally:
                self.connected = False
                self.client.disconnect()
            if not self.stop.is_set():
                self.backoff.failed(problem, self.stop)

    def poll(self) -> None:
        """Send and receive for a moment."""
        if status := self.client.loop(_POLL_SECONDS):
            raise ConnectionError(error_string(status))

    def wait_for(self, answered: Callable[[], object]) -> None:
        """Send and receive until the broker has answered."""
        deadline = time.monotonic() + _ANSWER_SECONDS
        while not answered():
            if time.monotonic() > deadline:
                raise ConnectionError("the broker does not answer")
            self.poll()

    def _connect(self) -> None:
        def on_connect(client: Client, userdata: Any, flags: Any, reason: ReasonCode, properties: Any) -> None:
            if reason.is_failure:
                raise ConnectionError(f"the broker refused the connection: {reason}")
            self.connected = True

        self.client.on_connect = on_connect
        if self._tls:
            self.client.tls_set_context(self._tls)
        if self._broker.username:
            self.client.username_pw_set(self._broker.username, self._password)
        self.client.connect(self._broker.host, self._port, keepalive=30, clean_start=True)
        self.wait_for(lambda: self.connected)


def _tls_context(ca_file: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file and existing_path(ca_file, "ca_file"))
    except ssl.SSLError as error:
        raise UwdetError(f"ca_file {ca_file!r} holds no certificate in PEM format.") from error
