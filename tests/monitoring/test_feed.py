import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest

from lightning_uwdet import load
from lightning_uwdet.monitoring import feed
from lightning_uwdet.monitoring.analyst import Analyst
from lightning_uwdet.monitoring.backoff import Backoff
from lightning_uwdet.monitoring.settings import Camera
from lightning_uwdet.monitoring.sources import Source
from lightning_uwdet.video.frames import Frame
from lightning_uwdet.video.streams import StreamError
from tests.monitoring.cameras import cage_pictures, write_clip


class JpegCamera(BaseHTTPRequestHandler):
    """Sends a picture every 0.1 s, after a Basic login."""

    def do_GET(self):
        self.server.logins.append(self.headers["Authorization"])
        self.send_response(200 if self.headers["Authorization"] else 401)
        self.send_header("WWW-Authenticate", 'Basic realm="cage"')
        self.send_header("Content-Type", "multipart/x-mixed-replace;boundary=cut")
        self.end_headers()
        for picture in cage_pictures(10 if self.headers["Authorization"] else 0):
            data = cv2.imencode(".jpg", picture)[1].tobytes()
            self.wfile.write(
                b"--cut\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(data), data)
            )
            time.sleep(0.1)


def test_an_http_camera_gets_a_clear_password_only_if_allowed_and_is_timed_by_arrival():
    with ThreadingHTTPServer(("127.0.0.1", 0), JpegCamera) as server:
        server.logins = []
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        url = f"http://admin:hunter2@127.0.0.1:{server.server_port}/video"
        with pytest.raises(StreamError, match="password unencrypted"):
            Source(Camera("top", url), "camera").open()
        assert server.logins == [None]
        with Source(Camera("top", url, allow_clear_password=True), "camera").open() as container:
            packet = next(feed._live(container, container.streams.video[0]))
            assert 0 <= time.monotonic() - packet.pts * packet.time_base + 0.04 < 60
        server.shutdown()


def test_retries_slow_down_to_a_limit_and_log_only_changes(caplog):
    backoff = Backoff("camera", 5)
    assert [backoff.next_delay("refused") for _ in range(6)] == [0.5, 1, 2, 4, 5, 5]
    assert caplog.text.count("refused") == 1
    backoff.succeeded()
    assert backoff.next_delay("refused") == 0.5


@pytest.mark.parametrize(("speed", "changes"), [(0, 0), (1, 5)])
def test_a_picture_that_is_encoded_again_is_still_but_one_small_fish_is_not(tmp_path, model, speed, changes):
    seabed = cv2.resize(np.random.default_rng(0).integers(60, 160, (24, 32, 3), np.uint8), (512, 384))
    pictures = [cv2.circle(seabed.copy(), (50 + 4 * speed * n, 99), 12, (230,) * 3, -1) for n in range(60)]
    clip = write_clip(tmp_path / "cage.ts", pictures, x264="keyint=20:bframes=0:bitrate=300", preset="superfast")
    with av.open(clip) as container:
        frames = [Frame(frame, index) for index, frame in enumerate(container.decode(video=0))][::10]
    samples, camera = [], SimpleNamespace(take=iter(frames).__next__, release=lambda: None)
    analyst = Analyst(camera, load(model), SimpleNamespace(add=samples.append), None)
    for _ in frames:
        analyst()
    assert sum(one.still_since != other.still_since for one, other in pairwise(samples)) == changes
