"""3D shapes as items: files that are rendered, and folders of ready-made views."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from rootshift import defaults
from rootshift.aliases import Pixels
from rootshift.cache import Cache, cache_key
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
    up: UpAxis | None  # None stands for the format's own convention.
    cache: Cache

    def digest(self) -> str:
        return cache_key(super().digest(), self.up)

    def views(self, preprocessing: Preprocessing) -> Pixels:
        key = cache_key("views", self.digest(), preprocessing.size, preprocessing.render)
        views = self.cache.get(key)
        if views is None:
            # trimesh is slow to import, and most runs have no shapes.
            from rootshift.data.meshes import read_shape
            from rootshift.data.renderer import render_views

            shape = read_shape(self.path, up=self.up)
            views = render_views(shape, preprocessing.render, size=preprocessing.size)
            self.cache.put(key, views, compress=True)
        return views


@dataclass(frozen=True, eq=False)
class _Picture(Item):
    shape: ShapeItem

    def digest(self) -> str:
        return cache_key("picture", self.shape.digest())

    def picture(self, preprocessing: Preprocessing, *, full_size: bool = False) -> Image.Image:
        return self.shape.picture(preprocessing)


def as_picture(item: Item) -> Item:
    """The item as one image. For a shape, that is a sheet of its views."""
    return _Picture(item.name, item) if isinstance(item, ShapeItem) else item


@dataclass(frozen=True, eq=False)
class ViewFolder(ShapeItem):
    files: tuple[ImageFile, ...]

    def location(self) -> str:
        return str(Path(self.files[0].location()).parent)

    def digest(self) -> str:
        return cache_key([file.digest() for file in self.files])

    def views(self, preprocessing: Preprocessing) -> Pixels:
        return np.concatenate([file.views(preprocessing) for file in self.files])


def tiled(views: Pixels, *, columns: int) -> Image.Image:
    """Lay out `[views, H, W, 3]` in full rows."""
    rows = views.reshape(-1, columns, *views.shape[1:])
    return Image.fromarray(np.vstack([np.hstack(list(row)) for row in rows]))
