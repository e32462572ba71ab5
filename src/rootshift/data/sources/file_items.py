"""The items that a file gives: one image, one shape, or the frames of a video."""

from dataclasses import replace

from rootshift.data.collection import Collection, check_count
from rootshift.data.files import File, Reader, suffix_of
from rootshift.data.geometry.mesh_sizes import SHAPE_SUFFIXES
from rootshift.data.items import ImageFile, Item
from rootshift.data.open_options import OpenOptions
from rootshift.data.pixels.images import IMAGE_SUFFIXES
from rootshift.data.pixels.video import VIDEO_SUFFIXES, Video, VideoFrame
from rootshift.data.shapes import ShapeFile
from rootshift.errors import UnreadableItem

ITEM_SUFFIXES = IMAGE_SUFFIXES | SHAPE_SUFFIXES | VIDEO_SUFFIXES


class _VideoFile(ImageFile):
    """Stands for its frames until the collection has its labels."""


def file_item(name: str, file: File, options: OpenOptions, *, path: str | None = None) -> Item:
    """`path` gives the suffix, where the name is only an id."""
    suffix = suffix_of(path or name)
    if suffix in SHAPE_SUFFIXES:
        return ShapeFile(name, file, suffix, options.up, options.cache)
    return _VideoFile(name, file) if suffix in VIDEO_SUFFIXES else ImageFile(name, file)


def single_item(name: str, file: File, options: OpenOptions) -> Item:
    item = file_item(name, file, options)
    if type(item) is _VideoFile:
        raise UnreadableItem(f"{name}: is a video; give one image or shape")
    return item


def with_frames(collection: Collection, rate: float) -> Collection:
    """Each video gives way to its frames, which get its label and its columns."""
    videos = [item for item in collection.items if type(item) is _VideoFile]
    if not videos:
        return collection
    frames: dict[Item, list[Item]] = {}
    failures: dict[Item, str] = {}
    count = len(collection)
    with Reader() as reader:
        for item in sorted(videos, key=lambda item: item.position):
            video = Video(item.file)
            try:
                times = video.frame_times(reader, rate)
            except UnreadableItem as error:
                failures[item] = str(error)
                continue
            check_count(collection.name, count := count + len(times))
            frames[item] = [VideoFrame.of(item.name, video, time) for time in times]
    readable = collection.skipping(
        {row: failures[item] for row, item in enumerate(collection.items) if item in failures}
    )
    rows = [(row, new) for row, old in enumerate(readable.items) for new in frames.get(old, [old])]
    expanded = replace(readable.select(row for row, _ in rows), items=tuple(new for _, new in rows))
    note = f"Video in {collection.name} gives a frame every {1 / rate:.3g} s; see --frame-rate."
    return expanded.noting(note) if frames else expanded
