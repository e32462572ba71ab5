"""`rootshift index` and `search`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import rootshift
from rootshift import defaults
from rootshift.cli import options
from rootshift.cli.opener import Opener, reads_collections
from rootshift.cli.printing import columns, show


@reads_collections
def index(
    opener: Opener,
    out: Annotated[Path, Option(help="The folder of the index.")],
    gallery: Annotated[str | None, Argument(help=f"The items: {options.COLLECTION}.")] = None,
    model: Annotated[Path | None, Option(help="An adapted model to embed with.")] = None,
    backbone: Annotated[
        str | None, Option(help=f"Or a plain backbone [{defaults.BACKBONE}].")
    ] = None,
    weights: options.Weights = None,
    size: options.Size = None,
    add: Annotated[bool, Option("--add", help="Add the items to the index in --out.")] = False,
    remove: Annotated[
        list[str] | None, Option(metavar="PATH", help="Take an item out of it. May be repeated.")
    ] = None,
    side: options.Side = "source",
    up: options.Up = None,
    device: options.Device = defaults.DEVICE,
    ray: options.Ray = None,
    as_json: options.Json = False,
) -> None:
    """Build a search index of a gallery, or add to one and remove from it."""
    is_plain = backbone or weights or size
    indexing = rootshift.index(
        None if gallery is None else opener.open(gallery, up),
        out,
        model=model,
        backbone=rootshift.Backbone(backbone or defaults.BACKBONE, weights, size)
        if is_plain
        else None,
        add=add,
        remove=remove or (),
        side=side,
        device=device,
        ray=ray,
    )
    show(indexing, as_json=as_json)


@reads_collections
def search(
    opener: Opener,
    folder: Annotated[Path, Argument(metavar="INDEX", help="A folder that index wrote.")],
    queries: Annotated[list[str], Argument(metavar="QUERY...", help="Files or collections.")],
    k: Annotated[int, Option("-k", help="Matches for each query.")] = defaults.MATCHES,
    html: options.Html = None,
    side: options.Side = "target",
    up: options.Up = None,
    device: options.Device = defaults.DEVICE,
    ray: options.Ray = None,
    as_json: options.Json = False,
) -> None:
    """Find the gallery items that match each query."""
    from rootshift.data.opening import joined

    opened = {query: rootshift.open_collection(opener.open(query, up)) for query in queries}
    collection = joined(opened, "the queries")
    found = rootshift.search(folder, collection, k=k, html=html, side=side, device=device, ray=ray)
    rows = (
        (row["query"], row["rank"], row["path"], row["label"] or "", f"{row['distance']:.4f}")
        for row in found.rows()
    )
    table = columns(("query", "rank", "match", "label", "distance"), rows)
    show(found, as_json=as_json, details=table)
