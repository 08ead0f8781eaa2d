"""Sending the outbox to the broker, in order."""

import time
from typing import Any

from lightning_uwdet.monitoring.mqtt import Link
from lightning_uwdet.monitoring.outbox import Outbox

_BATCH = 20  # as many as Mosquitto, and paho, keep in flight
_NO_SUBSCRIBER = 0x10


class Uplink:
    """Publishes records at QoS 1.

    Args:
        link: To the broker.
        outbox: What is to be sent.
        topic: Where to.
        require_subscriber: Keep a record if the broker says that it had nobody to give it to.

    Attributes:
        acknowledged_at: When the broker last took a record, or else when the monitor started, by `time.monotonic`.
    """

    def __init__(self, link: Link, outbox: Outbox, topic: str, *, require_subscriber: bool) -> None:
        self.link = link
        self._outbox = outbox
        self._topic = topic
        self._require_subscriber = require_subscriber
        self.acknowledged_at = time.monotonic()

    def run(self) -> None:
        """Send until the link is told to stop."""
        self.link.run(self._session)

    def _session(self) -> None:
        # One record at a time until one gets through, lest a later one overtake one that was refused.
        size, next_attempt = 1, 0.0
        while not self.link.stop.is_set():
            if not self._outbox.backlog or time.monotonic() < next_attempt:
                self.link.poll()
            elif problem := self._send(self._outbox.unsent(size)):
                size, next_attempt = 1, time.monotonic() + self.link.backoff.next_delay(problem)
            else:
                size = _BATCH
                self.link.backoff.succeeded()

    def _send(self, records: list[tuple[int, bytes]]) -> str | None:
        """Publish records, mark those before the first that was not taken, and return why it was not."""
        answers: dict[int, Any] = {}
        client = self.link.client
        client.on_publish = lambda _client, _data, message_id, reason, _: answers.update({message_id: reason})
        numbers = {client.publish(self._topic, body, qos=1).mid: number for number, body in records}
        self.link.wait_for(lambda: len(answers) == len(numbers))
        taken, problem = None, None
        for message_id, number in numbers.items():
            if problem := self._problem(answers[message_id]):
                break
            taken = number
        if taken is not None:
            self._outbox.mark_sent(taken)
            self.acknowledged_at = time.monotonic()
        return problem

    def _problem(self, reason: Any) -> str | None:
        if reason.is_failure:
            return f"the broker refuses records on {self._topic!r} ({reason}), so they are kept"
        if reason.value == _NO_SUBSCRIBER and self._require_subscriber:
            return f"nobody subscribes to {self._topic!r}, so records are kept (see require_subscriber)"
        return None
