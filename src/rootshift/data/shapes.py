"""3D shapes as items: files that are rendered, and folders of ready-made views."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np
from PIL import Image

from rootshift import defaults
from rootshift.aliases import Pixels
from rootshift.cache import Cache, cache_key
from rootshift.data.files import Position, Reader
from rootshift.data.items import FileItem, ImageFile, Item
from rootshift.data.preprocessing import Preprocessing
from rootshift.defaults import UpAxis


class ShapeItem(Item):
    def picture(self, preprocessing: Preprocessing, *, full_size: bool = False) -> Image.Image:
        """Four views from around the shape, two by two."""
        views = self.views(replace(preprocessing, size=defaults.SIZE))
        return tiled(views[np.arange(4) * len(views) // 4], columns=2)


@dataclass(frozen=True, eq=False)
class ShapeFile(FileItem, ShapeItem):
    suffix: str
    up: UpAxis | None  # None stands for the format's own convention.
    cache: Cache

    def digest(self) -> str:
        return cache_key(self.file.digest(), self.up)

    def views(self, preprocessing: Preprocessing) -> Pixels:
        key = cache_key("views", self.digest(), preprocessing.size, preprocessing.render)
        views = self.cache.get(key)
        if views is None:
            # trimesh is slow to import, and most runs have no shapes.
            from rootshift.data.geometry.meshes import read_shape
            from rootshift.data.geometry.renderer import render_views

            shape = read_shape(self.file, self.suffix, up=self.up)
            views = render_views(shape, preprocessing.render, size=preprocessing.size)
            self.cache.put(key, views, compress=True)
        return views


@dataclass(frozen=True, eq=False)
class ViewFolder(ShapeItem):
    files: tuple[ImageFile, ...]

    def location(self) -> str:
        return str(Path(self.files[0].location() or "").parent)

    @property
    def position(self) -> Position:
        return min(file.position for file in self.files)

    def fetch(self, reader: Reader) -> Item:
        if not self.position:
            return self
        held = {file: file.fetch(reader) for file in sorted(self.files, key=lambda f: f.position)}
        return replace(self, files=tuple(cast(ImageFile, held[file]) for file in self.files))

    def digest(self) -> str:
        return cache_key([file.digest() for file in self.files])

    def views(self, preprocessing: Preprocessing) -> Pixels:
        return np.concatenate([file.views(preprocessing) for file in self.files])


def tiled(views: Pixels, *, columns: int) -> Image.Image:
    """Lay out `[views, H, W, 3]` in full rows."""
    rows = views.reshape(-1, columns, *views.shape[1:])
    return Image.fromarray(np.vstack([np.hstack(list(row)) for row in rows]))
