"""The options that say how to read a collection, declared once for every command."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import rootshift
from rootshift import defaults
from rootshift.defaults import UpAxis

if TYPE_CHECKING:
    from rootshift.data.collection import Collection


@dataclass(frozen=True)
class Opener:
    path_column: Annotated[
        str | None, Option(metavar="NAME", help="A table's column of paths, ids or images.")
    ] = None
    label_column: Annotated[
        str | None, Option(metavar="NAME", help="A table's column of labels.")
    ] = None
    image_root: Annotated[
        Path | None, Option(help="The folder in which a table's paths or ids are found.")
    ] = None
    window: Annotated[
        str | None,
        Option(metavar="LOW,HIGH", help="Black and white, in images of more than 8 bits."),
    ] = None
    bands: Annotated[
        str | None, Option(metavar="R,G,B", help="One or three bands of many, counted from 1.")
    ] = None
    frame_rate: Annotated[float, Option(help="Frames to take from each second of a video.")] = (
        defaults.FRAME_RATE
    )
    min_score: Annotated[
        float, Option(help="Leave out a detector's boxes that score under this.")
    ] = defaults.MIN_SCORE
    target_image_root: Annotated[
        Path | None, Option(help="--image-root for the target, if it differs.")
    ] = None
    target_window: Annotated[
        str | None, Option(metavar="LOW,HIGH", help="--window for the target, if it differs.")
    ] = None

    def open(self, path: str, up: UpAxis | None, *, is_target: bool = False) -> Collection:
        """Annotated images stay whole. The verbs that need their objects cut them out."""
        window = (is_target and self.target_window) or self.window
        return rootshift.open_collection(
            path,
            path_column=self.path_column,
            label_column=self.label_column,
            image_root=(is_target and self.target_image_root) or self.image_root,
            window=numbers("--window", window, float) if window else None,
            bands=numbers("--bands", self.bands, int) if self.bands else None,
            frame_rate=self.frame_rate,
            up=up,
            min_score=self.min_score,
            whole_images=True,
        )

    def sides(
        self, source: str, target: str, source_up: UpAxis | None, target_up: UpAxis | None
    ) -> tuple[Collection, Collection]:
        return self.open(source, source_up), self.open(target, target_up, is_target=True)


def reads_collections(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the command's first parameter, an `Opener`, by the options that make one."""
    has_target = {"target", "labelled", "batch"} & inspect.signature(command).parameters.keys()
    return with_options_of(Opener, command, without="" if has_target else "target_")


def with_options_of(
    group: type, command: Callable[..., None], *, without: str = ""
) -> Callable[..., None]:
    """Replace the first parameter by the fields of `group`, less those that start `without`."""
    first, *own = inspect.signature(command).parameters.values()
    added = [
        parameter
        for name, parameter in inspect.signature(group).parameters.items()
        if not (without and name.startswith(without))
    ]

    @wraps(command)
    def run(**given: Any) -> None:
        options = {option.name: given.pop(option.name) for option in added}
        command(**{first.name: group(**options)}, **given)

    run.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *added)}
    return run


def numbers(option: str, text: str, kind: Callable[[str], Any]) -> list[Any]:
    try:
        return [kind(number) for number in text.split(",")]
    except ValueError:
        raise rootshift.RootshiftError(
            f"{option} takes numbers with commas, not {text!r}"
        ) from None
