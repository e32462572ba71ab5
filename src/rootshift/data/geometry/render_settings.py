"""How a shape becomes views. Saved with a model, so that queries are drawn as its data was."""

from dataclasses import dataclass

from rootshift import defaults
from rootshift.errors import RootshiftError


@dataclass(frozen=True, kw_only=True)
class RenderSettings:
    """Orthographic cameras evenly spaced around the up axis, each with one distant light.

    Angles are in degrees. Brightness follows the Phong model, where 1 is white:
    `ambient + diffuse * (normal . light) + specular * (reflection . eye) ** shininess`.
    """

    views: int = defaults.VIEWS
    elevation: float = 30.0
    # The light's direction, measured from the camera's: to its right, and above it.
    light_azimuth: float = -20.0
    light_elevation: float = 25.0
    ambient: float = 0.15
    diffuse: float = 0.6
    specular: float = 0.15
    shininess: float = 16.0
    # The share of the picture's width or height that the shape reaches from its worst side.
    fill: float = 0.96
    # Each pixel is the mean of this many samples across, and as many down.
    supersampling: int = 2

    def __post_init__(self) -> None:
        if self.views < 1 or self.supersampling < 1:
            raise RootshiftError("rendering needs at least one view and one sample a pixel")
        if not 0 < self.fill <= 1:
            raise RootshiftError(f"fill must be above 0 and at most 1, not {self.fill}")
