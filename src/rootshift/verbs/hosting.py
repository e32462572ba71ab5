"""`label` and `serve`."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from torch import nn

from rootshift import defaults
from rootshift.adaptation.models.storage import DESCRIPTION, FORMAT
from rootshift.adaptation.outcome import Adaptation
from rootshift.aliases import Side
from rootshift.data.opening import CollectionLike, open_collection
from rootshift.engine.engine import Engine
from rootshift.errors import RootshiftError
from rootshift.isolation import isolated
from rootshift.outputs import labelling_lock, read_description
from rootshift.serving.serve_app import serve_app
from rootshift.serving.server import listening, running
from rootshift.serving.service import Service
from rootshift.verbs.arguments import PathLike, engine_for, python_call

_logger = logging.getLogger("rootshift")


def _announce(address: str) -> None:
    _logger.warning("Open %s", address)


@isolated
def label(
    model: PathLike,
    *,
    source: CollectionLike | None = None,
    target: CollectionLike | None = None,
    port: int = defaults.PORT,
    device: str = defaults.DEVICE,
    engine: Engine | None = None,
    on_ready: Callable[[str], None] | None = None,
    command: str | None = None,
) -> Adaptation | None:
    """Label target items on a local page, and save the model that has learned from them.

    It returns when you finish on the page, or interrupt it. Without any label, it returns None.

    Args:
        model: A folder that `adapt` wrote. Each answer goes to its `labels.csv` at once.
        source, target: The collections, if they have moved or were not given to `adapt` as paths.
        port: The port on 127.0.0.1, or 0 for any free one.
        device, engine: Where to compute. See `Engine`.
        on_ready: Called with the page's address. By default it is logged.
        command: What the report gives as the way to repeat the run. By default, this call.

    Example:
        >>> rootshift.label("model")
    """
    command = command or python_call(label, locals())
    # These import the methods and the plots, which `serve` does not need.
    from rootshift.serving.label_app import label_app
    from rootshift.serving.label_session import LABELS, LabelSession
    from rootshift.verbs.adapting import follow_recipe, open_sides
    from rootshift.verbs.recipe import Recipe

    folder, engine = Path(model), engine_for(engine, device)
    read_description(folder, DESCRIPTION, kind="model", newest_format=FORMAT)
    recipe, origins = Recipe.read(folder)

    def reopened(side: Side, given: CollectionLike | None) -> CollectionLike:
        arguments = dict(origins[side] or {})
        if given is not None:
            arguments["data"] = given
        if not arguments:
            raise RootshiftError(f"{folder}: its {side} was not a path, so give the {side} again")
        try:
            return open_collection(**arguments)
        except RootshiftError as error:
            raise RootshiftError(f"{error}. If the {side} has moved, give --{side}") from error

    sides = reopened("source", source), reopened("target", target)
    saved: Adaptation | None = None
    saving, finished = threading.Lock(), threading.Event()
    with labelling_lock(folder), listening(defaults.HOST, port) as listener:
        labelled, unlabelled, _ = open_sides(*sides)
        if unlabelled.holds_features:
            raise RootshiftError(f"{folder}: feature arrays have no pictures; use to_label.csv")
        fitted = recipe.fit(labelled, unlabelled, engine)
        session = LabelSession(
            folder, *fitted, with_experts=recipe.has_experts(labelled, unlabelled)
        )

        def finish() -> str:
            nonlocal saved
            with saving:
                if saved is None and session.label_count:
                    labels = folder / LABELS
                    saved = follow_recipe(recipe, *sides, folder, labels, engine, command=command)
                finished.set()
            return saved.finding if saved else "Nothing was labelled."

        with running(label_app(session, finish), listener) as address, suppress(KeyboardInterrupt):
            (on_ready or _announce)(address)
            finished.wait()
        finish()
    return saved


@isolated
def serve(
    folder: PathLike,
    *,
    host: str = defaults.HOST,
    port: int = defaults.PORT,
    token: str | None = None,
    module: nn.Module | None = None,
    device: str = defaults.DEVICE,
    engine: Engine | None = None,
    on_ready: Callable[[str], None] | None = None,
    stop: threading.Event | None = None,
) -> None:
    """Answer HTTP requests with a model or an index, until you interrupt it.

    Args:
        folder: A folder that `adapt` or `index` wrote. A change to it is picked up.
        host, port: Where to listen. Port 0 is any free one.
        token: A secret that requests must send. Any host but this machine's own needs one.
        module: Your own `nn.Module`, if the model was made with one.
        device, engine: Where to compute. See `Engine`.
        on_ready: Called with the page's address. By default it is logged.
        stop: Set this from another thread to end it.

    Example:
        >>> rootshift.serve("index")
    """
    engine = engine_for(engine, device)
    with listening(host, port, token) as listener:
        app, queue = serve_app(Service(Path(folder), engine, module), engine)
        with running(app, listener, token) as address, suppress(KeyboardInterrupt):
            (on_ready or _announce)(address)
            queue.work_until(stop or threading.Event())
