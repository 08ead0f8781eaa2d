import socket
import threading
import traceback
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_uwdet import UwdetError
from lightning_uwdet.video import live
from lightning_uwdet.video.streams import is_stream, open_stream, without_secrets
from lightning_uwdet.video.times import Window
from tests.videos import served, stamp_of, stamped, steady, write_video


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("live") / "a.ts", stamped, steady(30)).read_bytes()


@given(st.text("aZ9@/#?:%&= '\"", min_size=1).filter(lambda text: "://" not in text))
def test_no_password_survives(password):
    assert without_secrets(f"lost rtsp://admin:{password}@cage:554/live") == "lost rtsp://cage:554/live"


def test_passwords_in_a_path_or_query_are_removed():
    assert "hunter2" not in without_secrets("rtsp://cage/user=admin_password=hunter2_channel=1.sdp")
    assert "hunter2" not in without_secrets("http://cage/video.cgi?user=me&pwd=hunter2")
    assert "hunter2" not in without_secrets("http://cage/video.cgi?user=me&pwd=a@hunter2")
    assert (is_stream("RTSP://cage"), is_stream("C:/dives/a.mp4")) == (True, False)


@pytest.mark.parametrize("scheme", ["rtsp", "http"])
def test_a_silent_camera_times_out_without_showing_its_password(scheme):
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.raises(UwdetError, match=r"127\.0\.0\.1") as raised:
        url = f"{scheme}://admin:hunter2@127.0.0.1:{server.getsockname()[1]}/live"
        open_stream(url, timeout=0.2)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_a_password_is_sent_as_it_was_typed(recording):
    class Camera(BaseHTTPRequestHandler):
        def do_GET(self):
            is_known = self.headers["Authorization"] == f"Basic {b64encode(b'admin:p/a#s?s@1').decode()}"
            self.send_response(200 if is_known else 401)
            self.send_header("WWW-Authenticate", 'Basic realm="cage"')
            self.end_headers()
            self.wfile.write(recording[:20_000] * is_known)

    with HTTPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        with open_stream(f"http://admin:p/a#s?s@1@127.0.0.1:{server.server_port}/live", 300) as container:
            assert container.streams.video[0].width == 128
        server.shutdown()


def test_other_protocols_are_refused(tmp_path):
    with pytest.raises(UwdetError, match="no kind of stream named 'file'"):
        open_stream(f"file://{tmp_path}/a.mp4")


def test_a_slow_reader_passes_over_frames_to_stay_near_the_present(recording, monkeypatch):
    # All 30 seconds arrive before the first frame is read, as if analysis had stalled.
    arrived, hand_on, packets = threading.Event(), live._Receiver._hand_on, live._Receiver._packets
    monkeypatch.setattr(live._Receiver, "_hand_on", lambda *given: hand_on(*given) and (given[1] or arrived.set()))
    monkeypatch.setattr(live._Receiver, "_packets", lambda receiver: arrived.wait(300) and packets(receiver))
    with served(recording) as url:
        stream = live.read_stream(url, Window(), threading.Event(), timeout=300)
        frames = list(stream)
    assert 0 < len([frame for frame in frames if frame.time > 28]) >= len(frames) - 1
    assert [frame.time for frame in frames] == pytest.approx([stamp_of(frame.pixels()) for frame in frames])


def test_a_file_on_a_server_is_read_in_full(tmp_path):
    path = write_video(tmp_path / "a.mp4", stamped, steady(6), container_options={"movflags": "+faststart"})
    with served(path.read_bytes()) as url:
        stream = live.read_stream(url, Window(rate=5), threading.Event(), timeout=300)
        assert ([frame.number for frame in stream], stream.gaps) == (list(range(30)), [])


def test_a_stream_that_falls_silent_or_ends_early_has_a_fault(recording):
    with served(recording, stay_open=True) as url:
        stream = live.read_stream(url, Window(), threading.Event(), timeout=2)
        list(stream)
    assert [(round(gap.start), gap.end) for gap in stream.faults] == [(30, None)]
    assert "nothing came from the stream for 2 s" in stream.faults[0].cause
    with served(recording) as url:
        stream = live.read_stream(url, Window(stop=60), threading.Event(), timeout=300)
        list(stream)
    assert [(round(gap.start), gap.end) for gap in stream.faults] == [(30, 60)]
