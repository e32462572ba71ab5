"""The settings that decide which pixels an item gives."""

from dataclasses import dataclass, field

from rootshift import defaults
from rootshift.data.render_settings import RenderSettings

FULL_16_BITS = 65535.0


@dataclass(frozen=True)
class Preprocessing:
    """Part of every cache key and of every saved model."""

    size: int = defaults.SIZE
    # The value that counts as white in images with more than 8 bits a channel.
    white_level: float = FULL_16_BITS
    render: RenderSettings = field(default_factory=RenderSettings)
