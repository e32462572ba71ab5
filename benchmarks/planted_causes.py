"""Ways to plant each cause in a photo, at the file's own resolution.

Nothing here comes from rootshift: the kernels, curves and colour spaces are Pillow's.
"""

import io
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageEnhance, ImageFilter, ImageFont
from scipy import ndimage

LEVELS = ("mild", "strong")


@dataclass(frozen=True)
class Way:
    label: str
    change: Callable[[Image.Image, float, np.random.Generator], Image.Image]
    mild: float
    strong: float

    def plant(self, photo: Image.Image, level: str, random: np.random.Generator) -> Image.Image:
        return self.change(photo, getattr(self, level), random)


def saved_as_jpeg(photo, quality, _random=None):
    file = io.BytesIO()
    photo.save(file, "JPEG", quality=int(quality))
    return Image.open(file).convert("RGB")


def cut_out(photo):
    """The outline of a product on white, or None for any other photo."""
    dark = np.asarray(photo).min(axis=2) < 240
    if dark[[0, 0, -1, -1], [0, -1, 0, -1]].any():
        return None
    return Image.fromarray(ndimage.binary_fill_holes(dark)).convert("L")


def texture(size, random):
    """Soft blotches around one random colour."""
    cells = random.integers(4, 24)
    blotches = random.uniform(50, 200, 3) + random.normal(0, 30, (cells, cells, 1))
    return Image.fromarray(blotches.clip(0, 255).astype(np.uint8)).resize(size, Image.BICUBIC)


def _enhance(enhancer):
    return lambda photo, factor, _: enhancer(photo).enhance(factor)


def _curve(function):
    def change(photo, amount, _):
        table = function(np.arange(256.0)[None].repeat(3, axis=0), amount)
        return photo.point(table.round().clip(0, 255).astype(int).ravel().tolist())

    return change


def _scale_hsv_saturation(photo, factor, _):
    hue, saturation, value = photo.convert("HSV").split()
    saturation = saturation.point(lambda level: min(255, round(level * factor)))
    return Image.merge("HSV", (hue, saturation, value)).convert("RGB")


def _tint(photo, opacity, _):
    return Image.blend(photo, ImageChops.multiply(photo, _plain(photo, (90, 255, 140))), opacity)


def _plain(photo, color):
    return Image.new("RGB", photo.size, color)


def _reorder(order):
    def change(photo, share, random):
        bands = photo.split()
        return Image.merge("RGB", [bands[i] for i in order]) if random.random() < share else photo

    return change


def _filtered(kernel):
    return lambda photo, radius, _: photo.filter(kernel(radius * photo.width))


def _down_and_up(photo, side, _):
    return photo.resize((int(side), int(side)), Image.BOX).resize(photo.size, Image.BILINEAR)


def _gaussian_noise(channels):
    def change(photo, sigma, random):
        noise = random.standard_normal((photo.height, photo.width, channels), np.float32)
        return Image.fromarray((np.asarray(photo) + sigma * noise).clip(0, 255).astype(np.uint8))

    return change


def _salt_and_pepper(photo, share, random):
    pixels, draw = np.array(photo), random.random((photo.height, photo.width))
    pixels[draw < share / 2], pixels[draw > 1 - share / 2] = 0, 255
    return Image.fromarray(pixels)


def _backdrop(make):
    def change(photo, opacity, random):
        keep = cut_out(photo)
        if keep is None:  # With no outline to be had, keep a soft oval around the middle.
            keep = Image.new("L", (64, 64))
            corners = np.array([8, 8, 56, 56]) + random.uniform(-5, 5, 4)
            ImageDraw.Draw(keep).ellipse(corners.tolist(), fill=255)
            keep = keep.filter(ImageFilter.GaussianBlur(1.5)).resize(photo.size, Image.BILINEAR)
        return Image.composite(photo, Image.blend(photo, make(photo, random), opacity), keep)

    return change


def _step_back(photo, scale, random):
    small = np.asarray(photo.resize([round(side * scale) for side in photo.size], Image.LANCZOS))
    spare = np.subtract(photo.size[::-1], small.shape[:2])
    before = (spare * random.uniform(0.3, 0.7, 2)).astype(int)
    return Image.fromarray(
        np.pad(small, [*zip(before, spare - before, strict=True), (0, 0)], "edge")
    )


def _step_closer(photo, scale, _):
    margin = np.multiply(photo.size, (1 - 1 / scale) / 2)
    return photo.resize(photo.size, Image.LANCZOS, box=(*margin, *(photo.size - margin)))


def _watermark(photo, opacity, _):
    ink = Image.new("L", photo.size)
    font = ImageFont.load_default(photo.width / 6)
    centre = (photo.width / 2, photo.height / 2)
    ImageDraw.Draw(ink).text(centre, "SAMPLE", round(255 * opacity), font, anchor="mm")
    return Image.composite(_plain(photo, (235, 235, 235)), photo, ink)


def _border(photo, width, _):
    framed = photo.copy()
    box = (0, 0, photo.width - 1, photo.height - 1)
    ImageDraw.Draw(framed).rectangle(box, outline=(20, 20, 20), width=round(width * photo.width))
    return framed


def _stamp(*, roaming):
    def change(photo, size, random):
        logo = Image.new("RGB", (96, 96), (200, 40, 40))
        ImageDraw.Draw(logo).text((48, 48), "QC", "white", ImageFont.load_default(52), anchor="mm")
        logo = logo.resize([round(size * side) for side in photo.size], Image.LANCZOS)
        place = random.random(2) if roaming else np.array([0.95, 0.95])
        stamped = photo.copy()
        stamped.paste(logo, (place * np.subtract(photo.size, logo.size)).astype(int).tolist())
        return stamped

    return change


_WARM = np.array([[1.0], [0.0], [-1.0]])

WAYS = {
    "brightness": (
        Way("darker", _enhance(ImageEnhance.Brightness), 0.75, 0.45),
        Way("gamma", _curve(lambda x, gamma: 255 * (x / 255) ** gamma), 0.7, 0.45),
        Way("brighter", _enhance(ImageEnhance.Brightness), 1.35, 1.8),
    ),
    "contrast": (
        Way("flatter", _enhance(ImageEnhance.Contrast), 0.7, 0.4),
        Way("harsher", _enhance(ImageEnhance.Contrast), 1.35, 1.9),
        Way("towards grey", _curve(lambda x, factor: 110 + (x - 110) * factor), 0.7, 0.4),
    ),
    "saturation": (
        Way("paler", _enhance(ImageEnhance.Color), 0.5, 0.0),
        Way("more vivid", _enhance(ImageEnhance.Color), 1.8, 3.0),
        Way("paler in HSV", _scale_hsv_saturation, 0.5, 0.2),
    ),
    "color_cast": (
        Way("warm gains", _curve(lambda x, gain: x * (1 + gain * _WARM)), 0.08, 0.25),
        Way("green filter", _tint, 0.15, 0.4),
        Way("cold offsets", _curve(lambda x, levels: x - levels * _WARM), 12, 30),
    ),
    "channel_order": (  # The strength is the share of images.
        Way("BGR", _reorder((2, 1, 0)), 0.7, 1.0),
        Way("GBR", _reorder((1, 2, 0)), 0.7, 1.0),
    ),
    "blur": (
        Way("Gaussian", _filtered(ImageFilter.GaussianBlur), 0.005, 0.018),
        Way("box", _filtered(ImageFilter.BoxBlur), 0.007, 0.022),
        Way("low resolution", _down_and_up, 100, 40),
    ),
    "noise": (
        Way("colour", _gaussian_noise(3), 12, 40),
        Way("grey", _gaussian_noise(1), 10, 30),
        Way("salt and pepper", _salt_and_pepper, 0.02, 0.08),
    ),
    "compression": (Way("JPEG", saved_as_jpeg, 30, 8),),
    "background": (
        Way("textures", _backdrop(lambda photo, random: texture(photo.size, random)), 0.5, 1.0),
        Way("one colour", _backdrop(lambda photo, _: _plain(photo, (70, 130, 90))), 0.5, 1.0),
        Way("grey", _backdrop(lambda photo, _: _plain(photo, (120, 120, 120))), 0.6, 1.0),
    ),
    "object_size": (
        Way("smaller", _step_back, 0.75, 0.5),
        Way("larger", _step_closer, 1.3, 1.7),
    ),
    "overlay": (
        Way("watermark", _watermark, 0.35, 0.8),
        Way("border", _border, 0.02, 0.07),
        Way("corner stamp", _stamp(roaming=False), 0.1, 0.22),
        Way("roaming stamp", _stamp(roaming=True), 0.12, 0.22),
    ),
}

# The share of the classes that the target keeps.
CLASSES_KEPT = {"mild": 0.6, "strong": 0.3}

# From the scene to the file, as they would happen.
PLANTING_ORDER = (
    *("class_mix", "background", "object_size", "brightness", "contrast", "saturation"),
    *("color_cast", "channel_order", "blur", "overlay", "noise", "compression"),
)
