"""`index` and `search`."""

from collections.abc import Sequence
from pathlib import Path

from torch import nn

from rootshift import defaults
from rootshift.adaptation.models.model import Model, PlainHead
from rootshift.aliases import Side
from rootshift.data.collection import Collection
from rootshift.data.opening import CollectionLike, open_collection
from rootshift.data.pixels.scale import PixelScale
from rootshift.encoders.backbones import BackboneLike
from rootshift.engine.engine import Engine
from rootshift.engine.scaling import with_scales
from rootshift.errors import RootshiftError, check_at_least, check_choice
from rootshift.isolation import isolated
from rootshift.outputs import staged_folder
from rootshift.report.pages import PAGE_SIGNATURE
from rootshift.retrieval.index import Index, Indexing, Search
from rootshift.verbs.arguments import (
    ModelLike,
    PathLike,
    as_model,
    encoder_for,
    engine_for,
    file_if_given,
)


@isolated
def index(
    gallery: CollectionLike | None,
    out: PathLike,
    *,
    model: ModelLike | None = None,
    backbone: BackboneLike | None = None,
    add: bool = False,
    remove: Sequence[str] = (),
    module: nn.Module | None = None,
    side: Side = "source",
    device: str = defaults.DEVICE,
    ray: str | None = None,
    engine: Engine | None = None,
) -> Indexing:
    """Build a search index, or change the one that is there.

    Args:
        gallery: The items to be found. It may be None with `remove`.
        out: The folder of the index.
        model, backbone: An adapted model, or else a plain backbone (by default dinov2-small).
        add: Add `gallery` to the index in `out`, with that index's own model.
        remove: Paths to take out of the index in `out`.
        module: Your own `nn.Module`, to change an index that was made with it.
        side: Which collection the items are like, `source` or `target`.
        device, ray, engine: Where to compute. See `Engine`.

    Example:
        >>> rootshift.index("catalogue", "index", model="model").count
    """
    check_choice("side", side, Side)
    is_update = add or bool(remove)
    if sum((is_update, model is not None, backbone is not None)) > 1:
        raise RootshiftError("give a model or a backbone, and neither to change an existing index")
    if gallery is None and not remove:
        raise RootshiftError("give a gallery to index, or paths to remove")
    gallery = None if gallery is None else open_collection(gallery, name="the gallery")
    engine = engine_for(engine, device, ray)
    with staged_folder(Path(out), "index") as folder:
        if gallery is None or is_update:
            opened = Index.open(Path(out), module=module, writable=True)
        elif model is None:
            (gallery,) = with_scales(gallery)
            opened = Index.empty(
                Path(out), _plain_model(backbone or defaults.BACKBONE, gallery, engine)
            )
        else:
            opened = Index.empty(Path(out), as_model(model, engine))
        removed = opened.remove([remove] if isinstance(remove, str) else remove)
        if gallery:
            gallery, embedding = opened.model.embed(gallery, side, engine)
            opened.add(gallery, embedding)
        opened.write(folder)
    return Indexing(
        str(out),
        len(opened.store),
        len(gallery or ()),
        removed,
        opened.store.is_exact,
        gallery.skipped if gallery else (),
        gallery.notes if gallery else (),
    )


@isolated
def open_index(folder: PathLike, *, module: nn.Module | None = None) -> Index:
    """Open an index once, for many searches.

    Args:
        folder: A folder that `index` wrote.
        module: Your own `nn.Module`, if the index was made with one.

    Example:
        >>> rootshift.search(rootshift.open_index("index"), "photo.png")
    """
    return Index.open(Path(folder), module=module)


@isolated
def search(
    index: Index | PathLike,
    queries: CollectionLike,
    *,
    k: int = defaults.MATCHES,
    html: PathLike | None = None,
    side: Side = "target",
    device: str = defaults.DEVICE,
    ray: str | None = None,
    engine: Engine | None = None,
) -> Search:
    """Find the nearest gallery items for each query.

    Args:
        index: An open index, or its folder.
        queries: One image or shape, or anything that `open_collection` takes.
        k: How many matches each query gets.
        html: A file for a page that shows each query beside its matches.
        side: Which collection the items are like, `source` or `target`.
        device, ray, engine: Where to compute. See `Engine`.

    Example:
        >>> rootshift.search("index", "photo.png", k=3).to_frame()
    """
    check_choice("side", side, Side)
    check_at_least(1, k=k)
    index = index if isinstance(index, Index) else open_index(index)
    queries = open_collection(queries, name="the queries")
    engine = engine_for(engine, device, ray)
    with file_if_given(html, PAGE_SIGNATURE) as file:
        queries, embedding = index.model.embed(queries, side, engine)
        found = index.search(queries, embedding, k)
        if file:
            from rootshift.report.retrieval_report import (
                write_search,  # Plotting is slow to import.
            )

            write_search(found, queries, index.model, file)
    return found


def _plain_model(backbone: BackboneLike, gallery: Collection, engine: Engine) -> Model:
    encoder = encoder_for(backbone, engine, gallery)
    example = encoder.probe() if encoder else engine.read(gallery.select([0]), None).features
    scales: dict[Side, PixelScale] = {"source": gallery.scale, "target": gallery.scale}
    return Model("backbone", (), example.shape[1], encoder, PlainHead(), scales)
