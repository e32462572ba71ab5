"""`render`."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from PIL import Image

from rootshift import defaults
from rootshift.aliases import Pixels
from rootshift.data.collection import Skipped
from rootshift.data.folders import CONTACT_SHEETS
from rootshift.data.items import Item
from rootshift.data.opening import CollectionLike, open_collection
from rootshift.data.preprocessing import Preprocessing
from rootshift.data.shapes import ShapeFile
from rootshift.defaults import UpAxis
from rootshift.engine.engine import Engine
from rootshift.errors import RootshiftError, UnreadableItem, check_at_least
from rootshift.outputs import staged_folder
from rootshift.progress import progress_bar
from rootshift.report.pictures import contact_sheet
from rootshift.results import Result
from rootshift.verbs.arguments import PathLike

_SHAPES_ON_THE_SHEET = 20
_SHEET = f"{CONTACT_SHEETS}/shapes.png"


@dataclass(frozen=True)
class Rendering(Result):
    count: int
    views: int
    contact_sheet: str
    skipped: tuple[Skipped, ...]

    @property
    def headline(self) -> str:
        return (
            f"Rendered {self.count:,} shapes from {self.views} sides. If they do not stand "
            f"upright in {self.contact_sheet}, name their up axis."
        )

    def rows(self) -> list[dict[str, Any]]:
        return [{"count": self.count, "views": self.views, "contact_sheet": self.contact_sheet}]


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

        def write_views(item: Item) -> Pixels | str:
            try:
                views = item.views(preprocessing)
            except UnreadableItem as error:
                return str(error)
            # A list may name files anywhere; their views still go inside `out`.
            parts = [part for part in PurePosixPath(item.name).parts if part not in ("/", "..")]
            (shape_folder := folder.joinpath(*parts)).mkdir(parents=True, exist_ok=True)
            for number, view in enumerate(views):
                Image.fromarray(view).save(
                    shape_folder / f"view_{number:02d}.png", compress_level=1
                )
            return views

        failures: dict[int, str] = {}
        shown: dict[str, Pixels] = {}
        spacing = -(-len(shapes) // _SHAPES_ON_THE_SHEET)
        with progress_bar("Rendering", len(shapes)) as advance:
            outcomes = Engine("cpu", ray=ray).map(lambda: write_views, shapes.items)
            for row, outcome in enumerate(outcomes):
                if isinstance(outcome, str):
                    failures[row] = outcome
                elif row >= len(shown) * spacing:
                    shown[shapes.items[row].name] = outcome
                advance(1)
        shapes = shapes.skipping(failures)
        (folder / CONTACT_SHEETS).mkdir()
        contact_sheet(shown).save(folder / _SHEET)
    return Rendering(
        len(shapes), preprocessing.render.views, str(Path(out, _SHEET)), shapes.skipped
    )
