import struct
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

import rootshift
from rootshift.data.depth import white_level
from rootshift.data.items import ImageFile
from rootshift.data.preprocessing import Preprocessing
from rootshift.errors import UnreadableItem
from tests.support import scene

PHOTO = scene(np.random.default_rng(0), "red", size=(64, 48))
GREY = np.asarray(PHOTO.convert("L"))


def read(path, **preprocessing):
    return np.asarray(ImageFile(path.name, path).picture(Preprocessing(**preprocessing))).astype(
        int
    )


@pytest.mark.parametrize(
    ("name", "options", "tolerance"),
    [
        ("a.webp", {"lossless": True}, 0),
        ("a.bmp", {}, 0),
        ("a.tiff", {}, 0),
        ("a.gif", {}, 3),
        ("a.avif", {"quality": 95}, 3),
        ("a.heic", {"quality": 95}, 3),
        ("a.JPEG", {"quality": 95}, 3),
        ("png.jpg", {"format": "PNG"}, 0),
    ],
)
def test_formats_are_read_by_content(tmp_path, name, options, tolerance):
    PHOTO.save(tmp_path / name, **options)
    assert np.abs(read(tmp_path / name) - PHOTO).mean() <= tolerance


@pytest.mark.parametrize(
    ("orientation", "stored"), [(6, Image.ROTATE_90), (8, Image.ROTATE_270), (3, Image.ROTATE_180)]
)
def test_exif_rotation_is_undone(tmp_path, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    PHOTO.transpose(stored).save(tmp_path / "a.jpg", exif=exif, quality=95, subsampling=0)
    assert np.abs(read(tmp_path / "a.jpg") - PHOTO).mean() < 3


@pytest.mark.parametrize(("mode", "suffix"), [("CMYK", "tiff"), ("L", "png"), ("P", "png")])
def test_other_modes_give_the_rgb_pixels(tmp_path, mode, suffix):
    image = PHOTO.convert(mode)
    image.save(tmp_path / f"a.{suffix}")
    assert (read(tmp_path / f"a.{suffix}") == image.convert("RGB")).all()


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_colour_under_transparency_never_shows(tmp_path, mode):
    pixels = np.dstack([PHOTO, np.full(GREY.shape, 255, np.uint8)])
    pixels[:20] = (255, 0, 0, 0)
    Image.fromarray(pixels).convert(mode).save(tmp_path / "a.png")
    assert (read(tmp_path / "a.png")[:20] == 255).all()


@pytest.mark.parametrize("suffix", ["png", "tiff"])
def test_16_bits_are_scaled_and_not_clipped(tmp_path, suffix):
    Image.fromarray(GREY.astype(np.uint16) * 257).save(tmp_path / f"a.{suffix}")
    assert (read(tmp_path / f"a.{suffix}")[..., 0] == GREY).all()


def test_a_12_bit_sensor_gets_one_scale_for_both_collections(tmp_path):
    for name, gain in (("bright", 16), ("dim", 4)):
        (tmp_path / name).mkdir()
        Image.fromarray(GREY.astype(np.uint16) * gain).save(tmp_path / name / "a.png")
    white = white_level(rootshift.open_collection(tmp_path / name) for name in ("bright", "dim"))
    assert white == 4095
    bright, dim = (read(tmp_path / n / "a.png", white_level=white) for n in ("bright", "dim"))
    assert np.abs(bright[..., 0] - GREY).max() <= 1
    assert dim.mean() == pytest.approx(bright.mean() / 4, rel=0.02)


def test_values_past_the_scale_are_refused_and_not_clipped(tmp_path):
    Image.fromarray(GREY.astype(np.uint16) * 257).save(tmp_path / "a.png")
    with pytest.raises(UnreadableItem, match="between 0 and 4095"):
        read(tmp_path / "a.png", white_level=4095)


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_truncated_files_are_never_padded(tmp_path, suffix):
    file = tmp_path / f"a.{suffix}"
    PHOTO.save(file)
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 3 // 4])
    with pytest.raises(UnreadableItem, match="truncated"):
        read(file)


@pytest.mark.parametrize(("content", "reason"), [(b"", "empty"), (b"hello", "not an image")])
def test_other_files_give_their_reason(tmp_path, content, reason):
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(UnreadableItem, match=reason):
        read(tmp_path / "a.jpg")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_300, 60_000])
def test_huge_images_are_refused_from_their_header(tmp_path, side):
    PHOTO.save(tmp_path / "a.png")
    content = bytearray((tmp_path / "a.png").read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(UnreadableItem, match="limit of 175 megapixels"):
        read(tmp_path / "a.png")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_100_megapixel_photo_is_read(tmp_path):
    Image.new("L", (11_600, 8_700), 90).save(tmp_path / "a.jpg")
    assert (ImageFile("a", tmp_path / "a.jpg").views(Preprocessing()) == 90).all()


def test_heic_without_the_extra_names_the_install_command(tmp_path, monkeypatch):
    PHOTO.save(tmp_path / "a.heic")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    monkeypatch.setattr("rootshift.data.images._FORMATS", ["JPEG"])
    with pytest.raises(UnreadableItem, match=r'pip install ".\[heic\]"'):
        read(tmp_path / "a.heic")
