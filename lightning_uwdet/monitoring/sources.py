"""Opening a camera, without showing its password or sending it unencrypted."""

import re
import socket
from collections.abc import Iterator
from itertools import takewhile
from urllib.parse import quote, unquote, urlsplit

import av
from av.container import InputContainer

from lightning_uwdet.core.errors import UwdetError, existing_path, unknown_choice
from lightning_uwdet.monitoring.settings import Camera, password_from
from lightning_uwdet.video.packets import open_file
from lightning_uwdet.video.streams import SCHEMES, StreamError, is_stream, open_stream

TIMEOUT_SECONDS = 10.0

_UNENCRYPTED_PORTS = {"rtsp": 554, "http": 80}
_STARTS_WITH_HOST = re.compile(r"[^/@:]+(:\d+)?/")
_PASSWORD_PARAMETER = re.compile(r"(pass(word|wd)?|pwd)=", re.I)
_REMEDY = "On a network that you trust, set allow_clear_password: true for this camera"


class Source:
    """Where a camera's video comes from. `label` names the camera in errors, which never quote its address."""

    def __init__(self, camera: Camera, label: str) -> None:
        self.is_file = not is_stream(camera.source)
        self._checks_login = False
        if self.is_file:
            self._address = _file_address(camera.source, label)
            return
        scheme, _, rest = camera.source.strip().partition("://")
        if (scheme := scheme.lower()) not in SCHEMES:
            raise unknown_choice("kind of stream", scheme, SCHEMES)
        # People do not escape the @, / or # in a password, and FFmpeg would take a part of it for the host.
        login, _, place = ("", "", rest) if _STARTS_WITH_HOST.match(rest) else rest.rpartition("@")
        user, _, password = map(unquote, login.partition(":"))
        if camera.password_env:
            if not user or password:
                raise UwdetError(f"with password_env, the source of {label} needs a user alone: rtsp://USER@HOST/...")
            password = password_from(camera.password_env, label)
        try:
            self._place = urlsplit(f"{scheme}://{place}")
            self._port = self._place.port or _UNENCRYPTED_PORTS.get(scheme, 0)
        except ValueError:
            raise UwdetError(f"the source of {label} has no valid host and port.") from None
        is_guarded = scheme in _UNENCRYPTED_PORTS and not camera.allow_clear_password
        if is_guarded and _PASSWORD_PARAMETER.search(place):
            raise UwdetError(f"the password in the path of {label} would travel unencrypted. {_REMEDY}.")
        self._checks_login = is_guarded and bool(password)
        login = f"{quote(user, safe='')}:{quote(password, safe='')}@" if user else ""
        self._address = f"{scheme}://{login}{place}"

    def open(self) -> InputContainer:
        """Connect, or raise `StreamError` or `OSError`."""
        if self.is_file:
            return open_file(self._address)
        if self._checks_login and self._asks_for_clear_password():
            raise StreamError(f"it asks for its password unencrypted. Turn on its digest authentication. {_REMEDY}")
        return open_stream(self._address, TIMEOUT_SECONDS)

    def _asks_for_clear_password(self) -> bool:
        """Ask without a login first, because FFmpeg answers whichever challenge it gets."""
        place = self._place
        if place.scheme == "rtsp":
            request = f"DESCRIBE {place.geturl()} RTSP/1.0\r\nCSeq: 1\r\nAccept: application/sdp\r\n\r\n"
        else:
            target = place._replace(scheme="", netloc="").geturl() or "/"
            request = f"GET {target} HTTP/1.1\r\nHost: {place.netloc}\r\n\r\n"
        with socket.create_connection((place.hostname, self._port), TIMEOUT_SECONDS) as connection:
            connection.sendall(request.encode())
            with connection.makefile("rb") as answer:
                lines = (answer.readline(4096) for _ in range(100))
                fields: Iterator[bytes] = takewhile(bytes.strip, lines)
                header = b"".join(fields)
        if not header:
            raise ConnectionError("it closed the connection")
        challenges = re.findall(rb"^www-authenticate:\s*(\w+)", header.lower(), re.M)
        return b"basic" in challenges and b"digest" not in challenges


def _file_address(source: str, label: str) -> str:
    try:
        path = existing_path(source, f"the source of {label},")
    except UwdetError:
        if set(source) & set("@="):  # a mistyped address, which may hold a password
            raise UwdetError(f"the source of {label} is neither a file nor an address such as rtsp://...") from None
        raise
    try:
        with open_file(path) as container:
            if container.streams.video:
                return str(path)
    except av.FFmpegError:
        pass
    raise UwdetError(f"the source of {label}, {source!r}, is not a readable video.")
