"""The changes of tone and colour that a camera or a pipeline can make to a whole image."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import permutations

import numpy as np

from rootshift.aliases import Flags, Floats, Pixels
from rootshift.diagnosis.causes.imaging import LUMA, as_pixels
from rootshift.diagnosis.causes.records import Simulation
from rootshift.diagnosis.causes.swatches import luma_of

MID_GREY = 128.0
ORDINARY_COLORS = ([40.0] * 3, [MID_GREY] * 3, [235.0] * 3, [200.0, 90.0, 40.0])
SLIGHT_MOVE = 18  # grey levels
HUES = {
    "redder": 0,
    "warmer": 40,
    "greener": 120,
    "more cyan": 180,
    "bluer": 225,
    "more magenta": 300,
}


@dataclass(frozen=True)
class Curve:
    """`change(colors [3, ...], the image's mean luma, *factors)`; factors of 1 change nothing."""

    cause: str
    change: Callable[..., Floats]
    factors: int = 1

    def __call__(self, colors: Floats, mean: Floats, factors: tuple[float, ...]) -> Floats:
        return self.change(colors, mean, *factors).clip(0, 255)


def _per_channel(values: Floats, colors: Floats) -> Floats:
    return values.astype(np.float32).reshape(3, *[1] * (colors.ndim - 1))


def _white_balance(colors: Floats, _: Floats, red: float, blue: float) -> Floats:
    return colors * _per_channel(np.array([red, 1, blue]), colors)


def _colored_light(colors: Floats, _: Floats, red: float, blue: float) -> Floats:
    gains = np.array([red, 1, blue])
    return colors * _per_channel(gains / (gains @ LUMA), colors)


def _color_filter(colors: Floats, _: Floats, red: float, blue: float) -> Floats:
    gains = np.array([red, 1, blue])
    return colors * _per_channel(gains / gains.max(), colors)


def _color_offset(colors: Floats, _: Floats, red: float, blue: float) -> Floats:
    offsets = MID_GREY * np.array([red - 1, 0, blue - 1])
    return colors + _per_channel(offsets - offsets @ LUMA, colors)


def _stretch(colors: Floats, pivot: Floats | float, factor: float) -> Floats:
    return pivot + factor * (colors - pivot)


def _reorder(order: tuple[int, ...], colors: Floats, _: Floats) -> Floats:
    return colors[list(order)]


# In the order in which they are applied.
CURVES = (
    Curve("brightness", lambda colors, _, gain: colors * gain),
    Curve("brightness", lambda colors, _, lift: colors + MID_GREY * (lift - 1)),
    Curve("brightness", lambda colors, _, gamma: 255 * (colors / 255) ** (1 / gamma)),
    Curve("contrast", _stretch),
    Curve("contrast", lambda colors, _, factor: _stretch(colors, MID_GREY, factor)),
    Curve("saturation", lambda colors, _, factor: _stretch(colors, luma_of(colors), factor)),
    Curve("saturation", lambda colors, _, factor: _stretch(colors, colors.max(axis=0), factor)),
    Curve("color_cast", _white_balance, factors=2),
    Curve("color_cast", _colored_light, factors=2),
    Curve("color_cast", _color_filter, factors=2),
    Curve("color_cast", _color_offset, factors=2),
    *(
        Curve("channel_order", partial(_reorder, order), factors=0)
        for order in list(permutations(range(3)))[1:]
    ),
)
BGR = CURVES[-1]


@dataclass(frozen=True)
class Retouch(Simulation):
    """A curve with its factors, on a share of one side's images."""

    curve: Curve
    factors: tuple[float, ...]
    share: float = 1.0

    def apply(self, pixels: Pixels, masks: Flags, random: np.random.Generator) -> Pixels:
        changed = pixels.copy()
        for row in random.permutation(len(pixels))[: round(self.share * len(pixels))]:
            changed[row] = self.on_image(pixels[row])
        return changed

    def on_image(self, image: Pixels) -> Pixels:
        colors = np.moveaxis(image, -1, 0).astype(np.float32)
        retouched = self.curve(colors, np.asarray(luma_of(colors).mean()), self.factors)
        return as_pixels(np.moveaxis(retouched, 0, -1))

    def augmentation(self) -> str | None:
        name = self.curve.cause
        if name == "channel_order":
            return None
        if name == "color_cast":
            gains = self.on_color([MID_GREY] * 3) / MID_GREY
            scales = ", ".join(f"{gain:.2f}" for gain in gains)
            tint = f"(x * torch.tensor([{scales}]).view(3, 1, 1)).clamp(0, 255).to(x.dtype)"
            return f"v2.RandomApply([v2.Lambda(lambda x: {tint})], p=0.5)"
        factor = (
            self.on_color([MID_GREY] * 3)[0] / MID_GREY if name == "brightness" else self.factors[0]
        )
        low, high = sorted((1.0, factor**1.2))
        return f"v2.ColorJitter({name}=({low:.2f}, {high:.2f}))"

    def direction(self) -> str:
        """How the target differs from the source, whichever side this is applied to."""
        where = "the target" if self.share == 1 else f"about {self.share:.0%} of the target"
        is_forward = self.side == "source"
        if not is_forward and self.share < 1:
            where = f"compared with about {self.share:.0%} of the source, the target"
        if self.curve.cause == "channel_order":
            order = self.on_color([0, 1, 2]).astype(int)
            letters = "".join("RGB"[i] for i in (order if is_forward else np.argsort(order)))
            return f"{where} has its channels in the order {letters}, if the source's are RGB"
        if self.curve.cause == "color_cast":
            red, green, blue = (self.on_color([MID_GREY] * 3) - MID_GREY) * (
                1 if is_forward else -1
            )
            angle = np.arctan2(3**0.5 * (green - blue), 2 * red - green - blue)
            return f"{where} is {max(HUES, key=lambda hue: np.cos(angle - np.radians(HUES[hue])))}"
        less, more = {
            "brightness": ("is darker", "is brighter"),
            "contrast": ("has less contrast", "has more contrast"),
            "saturation": ("has paler colours", "has more vivid colours"),
        }[self.curve.cause]
        return f"{where} {more if (self.factors[0] > 1) == is_forward else less}"

    def is_slight(self) -> bool:
        """Whether it moves no ordinary colour by much."""
        moves = (np.abs(self.on_color(color) - color).max() for color in ORDINARY_COLORS)
        return bool(max(moves) < SLIGHT_MOVE)

    def on_color(self, color: list[float]) -> Floats:
        return self.curve(np.array(color, dtype=np.float32), np.array(MID_GREY), self.factors)
