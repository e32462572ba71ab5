"""Filling the templates. Everything a page needs is inside it, and all text is escaped."""

import base64
import io
from pathlib import Path

import scipy
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from rootshift import __version__
from rootshift.aliases import Pixels

PAGE_SIGNATURE = b'<meta name="generator" content="rootshift'


def data_uri(image: Image.Image | Pixels) -> str:
    """Photographs as JPEG. Figures, which have an alpha channel, as PNG."""
    image = image if isinstance(image, Image.Image) else Image.fromarray(image)
    kind, encoded = "png" if image.mode == "RGBA" else "jpeg", io.BytesIO()
    image.save(encoded, kind, quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}"


def _fixed(value: float, places: int = 2) -> str:
    return f"{value:z.{places}f}"


def _chance(log_odds: float) -> str:
    chance = scipy.special.expit(log_odds)
    return "over 99%" if chance > 0.99 else f"{chance:.0%}"


_environment = Environment(
    loader=PackageLoader("rootshift.report"),
    autoescape=True,
    undefined=StrictUndefined,
)
_environment.filters |= {
    "uri": data_uri,
    "percent": lambda share: f"{share:.0%}",
    "points": lambda share: _fixed(100 * share, 1),
    "chance": _chance,
    "fixed": _fixed,
    "signed": lambda value: f"{value:+z.0f}",
    "thousands": lambda count: f"{count:,}",
}


def write_page(template: str, file: Path, **context: object) -> None:
    page = _environment.get_template(template).render(version=__version__, **context)
    file.write_text(page, encoding="utf-8", errors="replace")
