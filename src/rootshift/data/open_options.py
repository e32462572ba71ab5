"""What the user may say about a collection, where its files leave room for doubt."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rootshift import defaults
from rootshift.cache import Cache
from rootshift.data.pixels.scale import PixelScale, Window
from rootshift.defaults import UpAxis
from rootshift.errors import RootshiftError, check_at_least, check_choice


@dataclass(frozen=True, kw_only=True)
class OpenOptions:
    """`open_collection` describes each."""

    up: UpAxis | None = None
    path_column: str | None = None
    label_column: str | None = None
    image_root: str | Path | None = None
    window: Sequence[float] | None = None
    bands: Sequence[int] | None = None
    frame_rate: float = defaults.FRAME_RATE
    min_score: float = defaults.MIN_SCORE
    cache: Cache = field(default_factory=Cache)  # For rendered views.

    def __post_init__(self) -> None:
        if self.up is not None:
            check_choice("up", self.up, UpAxis)
        if not 0 < self.frame_rate < math.inf:
            raise RootshiftError(f"the frame rate must be above 0, not {self.frame_rate}")
        check_at_least(0, min_score=self.min_score)
        window, bands = self.window, self.bands
        if window is not None and not (len(window) == 2 and 0 < window[1] - window[0] < math.inf):
            raise RootshiftError(f"a window is a low value and a higher one, not {window}")
        if bands is not None and not (len(bands) in (1, 3) and min(bands) >= 1):
            raise RootshiftError(f"give one band or three, counted from 1, not {bands}")

    def as_json(self) -> dict[str, Any]:
        """As arguments of `open_collection` that hold in any working folder."""
        return {
            **{name: getattr(self, name) for name in ("up", "path_column", "label_column")},
            "image_root": self.image_root and os.path.abspath(self.image_root),
            "window": None if self.window is None else [*map(float, self.window)],
            "bands": self.scale.bands,
            "frame_rate": float(self.frame_rate),
            "min_score": float(self.min_score),
        }

    @property
    def scale(self) -> PixelScale:
        window = None if self.window is None else Window(*map(float, self.window))  # type: ignore[arg-type]
        return PixelScale(window, None if self.bands is None else tuple(map(int, self.bands)))
