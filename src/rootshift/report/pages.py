"""Filling the templates. Everything a page needs is inside it, and all text is escaped."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from scipy.special import expit

from rootshift import __version__
from rootshift.report.pictures import data_uri

PAGE_SIGNATURE = b'<meta name="generator" content="rootshift'


def _fixed(value: float, places: int = 2) -> str:
    return f"{value:z.{places}f}"


def _chance(log_odds: float) -> str:
    chance = expit(log_odds)
    return "over 99%" if chance > 0.99 else f"{chance:.0%}"


_environment = Environment(
    loader=PackageLoader("rootshift.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.filters |= {
    "uri": data_uri,
    "percent": lambda share: f"{share:.0%}",
    "points": lambda share: _fixed(100 * share, 1),
    "chance": _chance,
    "fixed": _fixed,
    "thousands": lambda count: f"{count:,}",
}


def write_page(template: str, file: Path, **context: object) -> None:
    page = _environment.get_template(template).render(version=__version__, **context)
    file.write_text(page, encoding="utf-8", errors="replace")
