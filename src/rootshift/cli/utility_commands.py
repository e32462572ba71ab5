"""`rootshift demo`, `render`, `export` and `cache`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import rootshift
from rootshift import defaults
from rootshift.cli import options
from rootshift.cli.opener import Opener, reads_collections
from rootshift.cli.printing import say, show, warn


def demo(
    out: Annotated[Path, Option(help="The folder for everything.")] = Path(defaults.DEMO_FOLDER),
    device: options.Device = defaults.DEVICE,
    seed: options.Seed = defaults.SEED,
    as_json: options.Json = False,
) -> None:
    """Run everything on a made-up shift: clean digits against photographed ones."""
    tell = warn if as_json else say
    result = rootshift.demo(
        out, device=device, seed=seed, on_step=lambda step: tell(f"{step.name}: {step.outcome}")
    )
    show(result, as_json=as_json)


@reads_collections
def render(
    opener: Opener,
    shapes: Annotated[str, Argument(help="One shape, or a folder or list of them.")],
    out: Annotated[Path, Option(help="The folder for the views and the contact sheet.")],
    up: options.Up = None,
    size: Annotated[int, Option(help="The side of a view in pixels.")] = defaults.SIZE,
    ray: options.Ray = None,
    as_json: options.Json = False,
) -> None:
    """Write each shape's views, and a contact sheet to check them on."""
    show(rootshift.render(opener.open(shapes, up), out, size=size, ray=ray), as_json=as_json)


def export(
    model: options.Model,
    onnx: Annotated[Path, Option(help="The ONNX file to write.")],
    side: options.Side = "target",
    views: Annotated[int, Option(help="Views an item: 12 for shapes.")] = 1,
    as_json: options.Json = False,
) -> None:
    """Write a model as an ONNX file."""
    show(rootshift.export(model, onnx, side=side, views=views), as_json=as_json)


def cache(
    clear: Annotated[bool, Option("--clear", help="Delete every entry.")] = False,
    as_json: options.Json = False,
) -> None:
    """Show the size of the feature cache, or clear it."""
    from rootshift.cache import Cache

    store = Cache()
    if clear:
        store.clear()
    usage = store.usage()
    size = f"{usage.size_bytes / 1e6:,.1f} MB of at most {usage.limit_bytes / 1e9:g} GB"
    say(
        json.dumps(asdict(usage))
        if as_json
        else f"{usage.folder}: {usage.entries:,} entries, {size}"
    )
