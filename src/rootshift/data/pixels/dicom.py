"""DICOM images, as a viewer first shows them."""

from typing import Any, BinaryIO

import numpy as np

from rootshift.data.pixels.rasters import Raster, check_size
from rootshift.data.pixels.scale import Window
from rootshift.errors import UnreadableItem


def is_dicom(head: bytes) -> bool:
    return head[128:132] == b"DICM"


def read_dicom(stream: BinaryIO) -> Raster:
    """The first frame, in the modality's units, such as Hounsfield's."""
    from pydicom import Dataset, dcmread
    from pydicom.pixels.decoders.base import get_decoder
    from pydicom.pixels.processing import apply_color_lut, apply_modality_lut
    from pydicom.pixels.utils import pixel_array

    header = dcmread(stream, stop_before_pixels=True)
    if "Rows" not in header:
        raise UnreadableItem("a DICOM file that holds no image")
    check_size(header.Columns, header.Rows)
    stream.seek(0)
    syntax = header.file_meta.TransferSyntaxUID
    if not get_decoder(syntax).is_available:
        raise UnreadableItem(f"DICOM as '{syntax.name}' needs: pip install 'pylibjpeg[all]'")
    # Only a deflated file has to be unpacked whole.
    values = pixel_array(dcmread(stream) if syntax.is_deflated else stream, index=0)
    # An enhanced file keeps the rescale and the window with its frames.
    display = Dataset()
    for element in header.iterall():
        if element.keyword.startswith(("Rescale", "Window", "ModalityLUT")):
            display.setdefault(element.tag, element)
    kind = header.PhotometricInterpretation
    if kind == "PALETTE COLOR":
        values = apply_color_lut(values, header)[..., :3]
    elif (display.get("RescaleSlope"), display.get("RescaleIntercept")) != (1, 0):
        values = apply_modality_lut(values, display)
    return Raster(
        np.atleast_3d(values),
        is_colour=not kind.startswith("MONOCHROME"),
        is_negative=kind == "MONOCHROME1",
        stated=_window(display) if kind.startswith("MONOCHROME") else None,
        pages=int(header.get("NumberOfFrames") or 1),
    )


def _window(display: Any) -> Window | None:
    """The first of the file's windows, by the linear function of DICOM PS3.3, C.11.2.1.2."""
    if display.get("WindowCenter") is None or not display.get("WindowWidth"):
        return None
    centre, width = (float(np.ravel(x)[0]) for x in (display.WindowCenter, display.WindowWidth))
    return Window(centre - width / 2, centre + width / 2 - 1) if width > 1 else None
