"""Opening a network stream, without ever showing its password."""

import re
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from lightning_uwdet.core.errors import UwdetError, unknown_choice
from lightning_uwdet.core.extras import needs_extra

if TYPE_CHECKING:
    from av.container import InputContainer

SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "http", "https", "udp", "rtp", "tcp", "srt")

_SCHEME = re.compile(r"([a-z][a-z0-9+.-]+)://", re.I)
# Up to the last @, because people do not escape the @, /, ? or space in a password.
_LOGIN = re.compile(r"(?<=://)(?:(?!://).)*@")
_QUERY = re.compile(r"(://[^\s?]*)\?[^\s'\"]*")
_NAMED_PASSWORD = re.compile(r"(?<=[?&/_;])(pass(?:word|wd|phrase)?|pwd|token)=[^\s&]*", re.I)
_PASSWORD = re.compile(r"^([^:/@\[]+:)(?!\d+[/?])(.*)@")
_OPTIONS = {
    "protocol_whitelist": ",".join([*SCHEMES, "tls", "crypto", "httpproxy"]),  # no playlist may name a local file
    "rtsp_flags": "prefer_tcp",
    "overrun_nonfatal": "1",
    "buffer_size": str(4 * 2**20),  # a keyframe arrives over UDP in one burst
    "analyzeduration": "500000",  # microseconds; what is read while probing is already late
}


class StreamError(UwdetError):
    """A stream that cannot be opened or read. The message holds no password."""


def is_stream(source: str | Path) -> bool:
    """Return whether `source` is a URL rather than a path."""
    return bool(_SCHEME.match(str(source)))


def without_secrets(text: str) -> str:
    """Remove the login and the query from each URL in `text`.

    >>> without_secrets("cannot open rtsp://admin:p@ss/1@cage-3:554/live?token=abc today")
    'cannot open rtsp://cage-3:554/live today'
    """
    return _QUERY.sub(r"\1", _LOGIN.sub("", _NAMED_PASSWORD.sub(r"\1=***", text)))


def open_stream(url: str, timeout: float = 10.0) -> "InputContainer":
    """Open a stream that holds video. Opening, and each later read, gives up after `timeout` seconds.

    FFmpeg's errors from later reads quote the URL: show only their `strerror`.
    """
    with needs_extra("video"):
        import av

    scheme, _, rest = url.partition("://")
    if scheme.lower() not in SCHEMES:
        raise unknown_choice("kind of stream", scheme if rest else without_secrets(f"://{url}")[3:], SCHEMES)
    # As typed, a / ? or # in the password would make FFmpeg take the user's name for the host.
    rest = _PASSWORD.sub(lambda match: f"{match[1]}{quote(match[2], safe='%')}@", rest)
    try:
        container = av.open(
            f"{scheme.lower()}://{rest}", container_options=_OPTIONS, timeout=timeout, metadata_errors="replace"
        )
    except av.FFmpegError as error:
        cause = f"no answer within {timeout:g} s" if isinstance(error, av.ExitError) else error.strerror
    else:
        if container.streams.video:
            return container
        container.close()
        cause = "it holds no video"
    # Raised outside the handler, so that no traceback carries FFmpeg's error with the whole URL.
    raise StreamError(f"cannot open {without_secrets(url)}: {cause}.")
