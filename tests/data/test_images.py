import struct
import sys
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile

import rootshift
from rootshift.data.preprocessing import Preprocessing
from rootshift.errors import UnreadableItem
from tests.support import scene

PHOTO = scene(np.random.default_rng(0), "red", size=(64, 48))
GREY = np.asarray(PHOTO.convert("L"))


def item_at(path):
    return rootshift.open_collection([path]).items[0]


def read(path):
    return np.asarray(item_at(path).picture(Preprocessing())).astype(int)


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


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_truncated_files_are_never_padded(tmp_path, suffix, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)  # As many training scripts do.
    file = tmp_path / f"a.{suffix}"
    PHOTO.save(file)
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 3 // 4])
    with pytest.raises(UnreadableItem, match="truncated"):
        read(file)
    assert ImageFile.LOAD_TRUNCATED_IMAGES


@pytest.mark.parametrize(("content", "reason"), [(b"", "empty"), (b"hello", "not an image")])
def test_other_files_give_their_reason(tmp_path, content, reason):
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(UnreadableItem, match=reason):
        read(tmp_path / "a.jpg")


@pytest.mark.parametrize("side", [13_300, 60_000])
def test_huge_images_are_refused_from_their_header(tmp_path, side):
    PHOTO.save(tmp_path / "a.png")
    content = bytearray((tmp_path / "a.png").read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(UnreadableItem, match="limit of 175 megapixels"):
        read(tmp_path / "a.png")


def test_a_100_megapixel_photo_is_read(tmp_path):
    Image.new("L", (11_600, 8_700), 90).save(tmp_path / "a.jpg")
    assert (item_at(tmp_path / "a.jpg").views(Preprocessing()) == 90).all()


def test_heic_without_the_extra_names_the_install_command(tmp_path, monkeypatch):
    PHOTO.save(tmp_path / "a.heic")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    monkeypatch.setattr("rootshift.data.pixels.images._FORMATS", ["JPEG"])
    with pytest.raises(UnreadableItem, match=r'pip install ".\[heic\]"'):
        read(tmp_path / "a.heic")


def test_a_white_icon_stays_visible(tmp_path):
    icon = Image.new("RGBA", PHOTO.size, "white")
    icon.putalpha(Image.fromarray(GREY > 120))
    icon.save(tmp_path / "a.png")
    assert ((read(tmp_path / "a.png")[..., 0] > 127) == (GREY > 120)).all()


RESOLUTION_AS_TEXT = struct.pack("<HHI4sHHI4s", 274, 3, 1, b"\3", 282, 2, 3, b"72")


@pytest.mark.parametrize(
    ("name", "options", "turns"),
    [
        ("a.jpg", {"exif": b"Exif\0\0II*\0\x08\0\0\0\2\0" + RESOLUTION_AS_TEXT + bytes(4)}, 2),
        ("a.jpg", {"exif": b"Exif\0\0junkjunk", "dpi": (72, 72)}, 0),
        ("a.png", {"exif": b"junk"}, 0),
        ("a.png", {"icc_profile": bytes(3_000_000)}, 0),
        ("a.tif", {"tiffinfo": {274: 6}}, 3),
    ],
)
def test_odd_metadata_does_not_cost_the_picture(tmp_path, name, options, turns):
    PHOTO.save(tmp_path / name, **options)
    PHOTO.save(tmp_path / f"plain{name}")
    assert (read(tmp_path / name) == np.rot90(read(tmp_path / f"plain{name}"), turns)).all()


def test_heic_is_not_read_from_its_thumbnail(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (300, 300), np.uint8)
    Image.fromarray(noise).save(
        tmp_path / "a.heic", thumbnails=[100], enc_params={"preset": "fast"}
    )
    assert item_at(tmp_path / "a.heic").picture(Preprocessing(64)).size == (300, 300)


@pytest.mark.parametrize(("size", "tolerance"), [((1300, 1000), 0), ((3001, 2703), 0.3)])
def test_equal_pixels_give_the_same_input_in_any_format(tmp_path, size, tolerance):
    scene(np.random.default_rng(0), "red").resize(size).save(tmp_path / "a.jpg")
    pixels = Image.open(tmp_path / "a.jpg")
    pixels.save(tmp_path / "a.bmp")
    items = rootshift.open_collection([tmp_path / "a.jpg", tmp_path / "a.bmp", pixels]).items
    jpeg, lossless, in_memory = (item.views(Preprocessing()).astype(int) for item in items)
    assert np.abs(jpeg - lossless).mean() <= tolerance
    assert (lossless == in_memory).all()
