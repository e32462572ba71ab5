"""Images for pages: thumbnails, maps, overlays, masks and contact sheets."""

from collections.abc import Mapping

import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageDraw, ImageFilter

from rootshift.aliases import Flags, Floats, Pixels
from rootshift.data.shapes import tiled

_SHEET_VIEW = 112
_CAPTION_HEIGHT = 18
_STRONGEST_WASH = 0.75


class MapScale:
    """One colour scale for all of a report's maps, so that they can be compared."""

    def __init__(self, limit: float, *, signed: bool) -> None:
        self.limit, self.signed = limit, signed
        self._colours = colormaps["RdBu_r" if signed else "Reds"]

    def colour(self, values: Floats) -> Image.Image:
        shares = values / self.limit
        colours = self._colours((shares + 1) / 2 if self.signed else shares, bytes=True)
        return Image.fromarray(colours[..., :3])

    def overlay(self, picture: Image.Image, values: Floats) -> Image.Image:
        """The picture, washed with the map's colour as far as the map is strong."""
        strength = _STRONGEST_WASH * np.clip(np.abs(values) / self.limit, 0, 1)
        wash = self.colour(0.8 * self.limit * np.sign(values))
        grey = picture.convert("L").convert("RGB")
        return Image.composite(wash, grey, Image.fromarray((255 * strength).astype(np.uint8)))

    def legend(self) -> Image.Image:
        return self.colour(np.linspace(-self.signed, 1, 256)[None] * self.limit)


def outlined(pixels: Pixels, mask: Flags) -> Image.Image:
    """The image with its background dimmed and the mask's edge drawn."""
    return with_edge(np.where(mask[..., None], pixels, pixels // 2), mask)


def with_edge(pixels: Pixels, mask: Flags) -> Image.Image:
    picture = Image.fromarray(pixels)
    edge = Image.fromarray(mask).convert("L").filter(ImageFilter.FIND_EDGES)
    picture.paste((0, 230, 120), mask=edge.filter(ImageFilter.MaxFilter(3)))
    return picture


def only_region(coloured: Image.Image, region: Flags) -> Image.Image:
    """A map with everything outside `region` greyed out."""
    pixels = np.asarray(coloured.resize(region.shape[::-1], Image.Resampling.BILINEAR))
    return Image.fromarray(np.where(region[..., None], pixels, np.uint8(150)))


def contact_sheet(shapes: Mapping[str, Pixels]) -> Image.Image:
    """A row of views for each shape, under its name."""
    row_height = _SHEET_VIEW + _CAPTION_HEIGHT
    width = _SHEET_VIEW * max(map(len, shapes.values()))
    sheet = Image.new("RGB", (width, row_height * len(shapes)), "white")
    for row, (name, views) in enumerate(shapes.items()):
        strip = tiled(views, columns=len(views)).resize((_SHEET_VIEW * len(views), _SHEET_VIEW))
        sheet.paste(strip, (0, row * row_height + _CAPTION_HEIGHT))
        caption = name.encode(errors="replace").decode()
        ImageDraw.Draw(sheet).text((4, row * row_height + 3), caption, "black", font_size=12)
    return sheet
