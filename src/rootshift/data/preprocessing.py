"""The settings that decide which pixels an item gives."""

from dataclasses import dataclass, field

from rootshift import defaults
from rootshift.data.geometry.render_settings import RenderSettings


@dataclass(frozen=True)
class Preprocessing:
    """Part of every cache key and of every saved model."""

    size: int = defaults.SIZE
    render: RenderSettings = field(default_factory=RenderSettings)
