"""Scientific TIFF: deep, signed or float values, many bands, and stacks."""

import math
from collections.abc import Iterable
from typing import Any, BinaryIO

import numpy as np

from rootshift.data.pixels.rasters import Raster, check_size
from rootshift.data.pixels.scale import Window

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_ORIENTATION = 274
_MOST_BANDS = 16  # An array saved without axis names has its bands last if it is this narrow.


def read_tiff(stream: BinaryIO, *, has_chosen_bands: bool) -> Raster | None:
    """The first plane. None for an ordinary picture, which Pillow knows more kinds of."""
    import tifffile

    with tifffile.TiffFile(stream, name="") as tiff:
        series = tiff.series[0]
        page: Any = series.keyframe
        # The axes that run across pages, such as depth, time and channel.
        stack = dict(zip(series.axes, series.shape[: series.ndim - page.ndim], strict=False))
        if series.axes == "QYX" and series.shape[2] <= min(_MOST_BANDS, series.shape[0] - 1):
            check_size(series.shape[1], series.shape[0], series.shape[2])
            _check_whole(series, range(len(series.pages)))
            return Raster(series.asarray())
        has_alpha = bool(page.extrasamples and page.extrasamples[-1])
        colours = page.samplesperpixel - has_alpha
        is_plain = colours == (3 if page.photometric == _RGB else 1) and "C" not in stack
        if page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB) or (
            page.bitspersample <= 8 and page.dtype.kind != "i" and is_plain and not has_chosen_bands
        ):
            return None

        # Pages are bands where the file says so, or where the user chooses among them.
        band_axis = "C" if "C" in stack else next(iter(stack), "") if has_chosen_bands else ""
        keys = np.arange(math.prod(stack.values())).reshape([*stack.values()])
        keys = keys[tuple(slice(None) if axis == band_axis else 0 for axis in stack)].ravel()
        check_size(page.imagewidth, page.imagelength, len(keys) * page.samplesperpixel)
        _check_whole(series, keys.tolist())
        planes = [_bands_last(tiff.asarray(key=key, series=0), page) for key in keys.tolist()]
        others = sum(len(other.pages) for other in tiff.series[1:] if not other.keyframe.is_reduced)
        is_packed = page.bitspersample % 8 and page.dtype.kind == "u"
        return Raster(
            np.dstack(planes),
            is_colour=page.photometric == _RGB,
            has_alpha=has_alpha,
            is_negative=page.photometric == _WHITE_IS_ZERO,
            stated=Window(0, 2**page.bitspersample - 1) if is_packed else None,
            orientation=int(page.tags.valueof(_ORIENTATION, 1)),
            pages=math.prod(stack.values()) // len(keys) + others,
        )


def _check_whole(series: Any, keys: Iterable[int]) -> None:
    """tifffile would fill in what is missing."""
    size = series.parent.filehandle.size
    for page in (series.pages[key] for key in keys):
        if page is None or max(np.add(page.dataoffsets, page.databytecounts)) > size:
            raise ValueError("it is cut short")


def _bands_last(values: Any, page: Any) -> Any:
    return np.moveaxis(values, 0, -1) if page.axes == "SYX" else values
