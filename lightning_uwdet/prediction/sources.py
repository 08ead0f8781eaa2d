"""Sorting what `source` names into images, videos and a stream."""

import logging
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from lightning_uwdet.core.errors import UwdetError, existing_path
from lightning_uwdet.core.extras import how_to_install
from lightning_uwdet.core.images import is_image, list_files
from lightning_uwdet.video.deployments import Deployment, Join, find_deployments, is_video, join_videos
from lightning_uwdet.video.streams import is_stream

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sources:
    """What there is to analyse. Images are listed by their path below the source."""

    images: dict[str, Path] = field(default_factory=dict)
    videos: list[Deployment] = field(default_factory=list)
    url: str | None = field(default=None, repr=False)

    @property
    def has_video(self) -> bool:
        """Whether there is a video or a stream."""
        return bool(self.videos or self.url)


def find_sources(source: str | Path, join: Join) -> Sources:
    """Look at a file, a folder with its subfolders, or a URL."""
    if is_stream(source):
        return Sources(url=str(source))
    source = existing_path(source, "source")
    if not source.is_dir():
        return Sources(videos=find_deployments(source, join)) if is_video(source) else Sources({source.name: source})
    files = list_files(source)
    images = {path.relative_to(source).as_posix(): path for path in files if is_image(path)}
    videos = join_videos(source, filter(is_video, files), join)
    if not images and not videos:
        raise UwdetError(f"source {str(source)!r} holds no images or videos.")
    if images and videos and find_spec("av") is None:
        logger.warning("left out %d videos, which need PyAV. %s", len(videos), how_to_install("video"))
        return Sources(images)
    return Sources(images, videos)
