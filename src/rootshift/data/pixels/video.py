"""A video as frames at a steady rate."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from rootshift.data.files import File, Position, Reader, Store, failing_as_unreadable
from rootshift.data.items import DecodedImage, StoredImage
from rootshift.data.pixels.images import Facts
from rootshift.data.pixels.rasters import check_size
from rootshift.data.pixels.scale import PixelScale
from rootshift.errors import UnreadableItem, import_extra

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg"})
MAX_FRAMES = 100_000
TIME_MARK = "#t="

# Other formats, such as playlists, would make FFmpeg open more files or the network.
_SAFE_FORMATS = {"format_whitelist": "mov,avi,matroska,webm,mpeg,mpegvideo,mpegts"}
_BURST_MILLISECONDS = 5000
_LONGEST_UNSOUGHT = 10_000  # In milliseconds. Decoding on is quicker than going back to a keyframe.


@dataclass(frozen=True, eq=False)
class Video(Store):
    """A frame's key is its time in milliseconds."""

    file: File

    def frame_times(self, reader: Reader, rate: float) -> list[int]:
        """The first frame of each 1 / `rate` seconds. Nothing is decoded."""
        firsts: dict[int, int] = {}
        with failing_as_unreadable(), self._stream(reader) as (container, stream):
            check_size(stream.codec_context.width, stream.codec_context.height)
            for packet in container.demux(stream):
                stamp = packet.dts if packet.pts is None else packet.pts
                if stamp is None or packet.is_discard or (time := _time(stamp, stream)) < 0:
                    continue
                slot = max(math.floor((time - firsts.get(0, time) + 0.5) * rate / 1000), 0)
                firsts[slot] = min(time, firsts.get(slot, time))
                if len(firsts) > MAX_FRAMES:
                    raise UnreadableItem(
                        f"gives over {MAX_FRAMES:,} frames, the limit; lower --frame-rate"
                    )
        if not firsts:
            raise UnreadableItem("a video without frames")
        return sorted(firsts.values())

    @contextmanager
    def opened(self, reader: Reader) -> Iterator[Callable[[int], DecodedImage]]:
        with self._stream(reader) as (container, stream):
            stream.codec_context.thread_type = "AUTO"
            frames, reached = container.decode(stream), -1.0

            def frames_from(time: int) -> Iterator[Any]:
                # Some formats land after the time that was asked for, so try ever further back.
                for back in (0, 1000, _LONGEST_UNSOUGHT, time + 1000):
                    stamp = (time - back) / 1000 / stream.time_base + (stream.start_time or 0)
                    container.seek(int(stamp), stream=stream)
                    decoded = container.decode(stream)
                    first = next(decoded, None)
                    if first and (_time(first.pts, stream) <= time or back > time):
                        yield first
                        yield from decoded
                        return

            def frame_at(time: int) -> DecodedImage:
                nonlocal frames, reached
                if not reached < time <= reached + _LONGEST_UNSOUGHT:
                    frames = frames_from(time)
                reached = math.inf  # Should decoding fail, the next call seeks.
                for frame in frames:
                    if (found := _time(frame.pts, stream)) >= time:
                        reached = found
                        picture = frame.to_image()
                        return DecodedImage("", picture.rotate(frame.rotation, expand=True))
                raise UnreadableItem("the video is cut short")

            yield frame_at

    @contextmanager
    def _stream(self, reader: Reader) -> Iterator[tuple[Any, Any]]:
        av = import_extra("av", extra="video", purpose="reading video")
        with self.file.fetch(reader).open() as content:
            try:
                container = av.open(content, "r", container_options=_SAFE_FORMATS)
            except av.FFmpegError as error:
                raise UnreadableItem("not a video, or one that is damaged or cut short") from error
            with container:
                if not container.streams.video:
                    raise UnreadableItem("a file without a video stream")
                yield container, container.streams.video[0]


@dataclass(frozen=True, eq=False)
class VideoFrame(StoredImage):
    store: Video

    @classmethod
    def of(cls, video_name: str, video: Video, time: int) -> VideoFrame:
        return cls(video_name + _mark(time), video, time)

    def location(self) -> str | None:
        location = self.store.file.location()
        return location and location + _mark(self.key)

    @property
    def position(self) -> Position:
        return *self.store.file.position, self._video_name, self.key

    @property
    def burst(self) -> str:
        return f"{self.store.file.location()} {self.key // _BURST_MILLISECONDS}"

    def facts(self, scale: PixelScale) -> Facts:
        return Facts()

    @property
    def _video_name(self) -> str:
        return self.name.rpartition(TIME_MARK)[0]


def _mark(time: int) -> str:
    return f"{TIME_MARK}{time / 1000:.3f}"


def _time(stamp: int, stream: Any) -> int:
    return round(1000 * (stamp - (stream.start_time or 0)) * stream.time_base)
