"""`render`."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from rootshift import defaults
from rootshift.aliases import Pixels
from rootshift.data.collection import Collection, Skipped
from rootshift.data.opening import CollectionLike, open_collection
from rootshift.data.preprocessing import Preprocessing
from rootshift.data.shapes import ShapeFile
from rootshift.data.sources.folders import CONTACT_SHEET
from rootshift.defaults import UpAxis
from rootshift.engine.engine import Engine
from rootshift.engine.fetching import Numbered, fetched
from rootshift.errors import RootshiftError, UnreadableItem, check_at_least
from rootshift.isolation import isolated
from rootshift.outputs import staged_folder
from rootshift.progress import progress_bar
from rootshift.report.pictures import contact_sheet
from rootshift.results import Result
from rootshift.verbs.arguments import PathLike

_SHAPES_ON_THE_SHEET = 20


@dataclass(frozen=True)
class Rendering(Result):
    count: int
    views: int
    contact_sheet: str
    skipped: tuple[Skipped, ...]
    notes: tuple[str, ...]

    @property
    def headline(self) -> str:
        return (
            f"Rendered {self.count:,} shapes from {self.views} sides. If they do not stand "
            f"upright in {self.contact_sheet}, name their up axis."
        )

    def rows(self) -> list[dict[str, Any]]:
        return [{"count": self.count, "views": self.views, "contact_sheet": self.contact_sheet}]


@isolated
def render(
    shapes: CollectionLike,
    out: PathLike,
    *,
    up: UpAxis | None = None,
    size: int = defaults.SIZE,
    ray: str | None = None,
) -> Rendering:
    """Write each shape's views as `NAME/view_00.png` and so on, with a contact sheet.

    Args:
        shapes: One mesh or point cloud, or a folder or list of them.
        out: The folder for the views. It is then a collection of shapes, with the same classes.
        up: The shapes' up axis. By default y for GLB, and otherwise z.
        size: The side of a view, in pixels.
        ray: The address of a Ray cluster to render on, or `local`.

    Example:
        >>> rootshift.render("cad", "views").contact_sheet
    """
    check_at_least(16, size=size)
    shapes, preprocessing = open_collection(shapes, name="the shapes", up=up), Preprocessing(size)
    if not any(isinstance(item, ShapeFile) for item in shapes.items):
        raise RootshiftError(f"{shapes.name}: holds no shapes (OFF, OBJ, PLY, STL or GLB)")
    with staged_folder(Path(out).absolute(), "rendering") as folder:
        names = _folder_names(shapes)

        def write_views(numbered: Numbered) -> tuple[int, Pixels | str]:
            row, item = numbered
            try:
                views = item.views(preprocessing)
            except UnreadableItem as error:
                return row, str(error)
            (shape_folder := folder / names[row]).mkdir(parents=True, exist_ok=True)
            for number, view in enumerate(views):
                Image.fromarray(view).save(
                    shape_folder / f"view_{number:02d}.png", compress_level=1
                )
            return row, views

        failures: dict[int, str] = {}
        shown: dict[str, Pixels] = {}
        spacing = -(-len(shapes) // _SHAPES_ON_THE_SHEET)
        with progress_bar("Rendering", len(shapes)) as advance:
            outcomes = Engine("cpu", ray=ray).map(lambda: write_views, fetched(shapes.items))
            for done, (row, outcome) in enumerate(outcomes):
                if isinstance(outcome, str):
                    failures[row] = outcome
                elif done >= len(shown) * spacing:
                    shown[shapes.items[row].name] = outcome
                advance(1)
        shapes = shapes.skipping(failures)
        (folder / CONTACT_SHEET).parent.mkdir(exist_ok=True)
        contact_sheet(shown).save(folder / CONTACT_SHEET)
    sheet = str(Path(out, CONTACT_SHEET))
    return Rendering(len(shapes), preprocessing.render.views, sheet, shapes.skipped, shapes.notes)


def _folder_names(shapes: Collection) -> list[str]:
    """A list may name files anywhere. Their views still go inside `out`, each shape's apart."""
    names, seen = [], Counter[str]()
    for item in shapes.items:
        # Windows takes a colon for a drive, and drops the dots and spaces that end a name.
        parts = (part.replace(":", "_").rstrip(". ") for part in re.split(r"[/\\]", item.name))
        name = "/".join(filter(None, parts)) or "shape"
        seen[name.casefold()] += 1
        names.append(name if (count := seen[name.casefold()]) == 1 else f"{name} ({count})")
    return names
