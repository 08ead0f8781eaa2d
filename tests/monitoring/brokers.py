"""A real Mosquitto on a free loopback port, and a subscriber that misses nothing."""

import getpass
import json
import os
import shutil
import subprocess
import time

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from tests.monitoring.cameras import free_port


def wait_for(condition, seconds=60):
    """Return the condition's first true value. Tries are counted, so a machine that is paused uses none up."""
    for _ in range(round(seconds / 0.02)):
        if value := condition():
            return value
        time.sleep(0.02)
    pytest.fail(f"waited {seconds} s in vain")


def find_program(name):
    path = shutil.which(name, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    if path is None:
        give_up = pytest.fail if os.environ.get("UWDET_REQUIRE_BROKER") == "1" else pytest.skip
        give_up(f"needs the {name} program, which comes with Debian's mosquitto package")
    return path


class Mosquitto:
    def __init__(self, folder):
        self.program = find_program("mosquitto")
        self.folder = folder
        self.port = free_port()
        self.settings = ["allow_anonymous true"]
        self.process = None
        self.subscribers = []
        folder.mkdir()

    @property
    def config(self):
        """The monitor's `broker` section."""
        return {"host": "127.0.0.1", "port": self.port, "tls": False}

    def start(self):
        lines = [
            f"user {getpass.getuser()}",
            "persistence true",
            f"persistence_location {self.folder}/",
            "max_queued_messages 0",
            "set_tcp_nodelay true",
            f"listener {self.port} 127.0.0.1",
            *self.settings,
        ]
        (self.folder / "mosquitto.conf").write_text("\n".join(lines) + "\n")
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen([self.program, "-c", self.folder / "mosquitto.conf"], stderr=log)
        wait_for(lambda: " running" in self.log or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        return self

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.wait()
            self.process = None

    def close(self):
        self.stop()
        for subscriber in self.subscribers:
            subscriber.close()

    def require_password(self, username, password):
        file = self.folder / "passwords"
        subprocess.run([find_program("mosquitto_passwd"), "-b", "-c", file, username, password], check=True)
        self.settings = ["allow_anonymous false", f"password_file {file}"]

    def use_tls(self, name="IP:127.0.0.1"):
        """Return the file of the authority, which is the broker's own certificate."""
        key, certificate = self.folder / "key.pem", self.folder / "certificate.pem"
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=broker"
        files = ["-keyout", key, "-out", certificate, "-addext", f"subjectAltName={name}"]
        subprocess.run([find_program("openssl"), *request.split(), *files], check=True, capture_output=True)
        self.settings += [f"certfile {certificate}", f"keyfile {key}"]
        return certificate

    def subscribe(self, topic="uwdet/records", **access):
        self.subscribers.append(Subscriber(self.port, topic, **access))
        return self.subscribers[-1]


class Subscriber:
    """Has a persistent session, so the broker keeps its messages while it is away."""

    def __init__(self, port, topic, login=None, ca_file=None):
        self.records = []
        subscribed = []
        self.client = client = Client(CallbackAPIVersion.VERSION2, client_id="shore", clean_session=False)
        client.on_connect = lambda *_: client.subscribe(topic, qos=1)
        client.on_subscribe = lambda *_: subscribed.append(True)
        client.on_message = lambda _client, _data, message: self.records.append(json.loads(message.payload))
        client.reconnect_delay_set(0.1, 0.1)
        if login:
            client.username_pw_set(*login)
        if ca_file:
            client.tls_set(ca_file)
        client.connect("127.0.0.1", port)
        client.loop_start()
        wait_for(lambda: subscribed)

    @property
    def numbers(self):
        return [record["number"] for record in self.records]

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()
