"""`rootshift label` and `serve`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import rootshift
from rootshift import defaults
from rootshift.cli import options
from rootshift.cli.printing import say, show

Port = Annotated[int, Option(help="The port to listen on, or 0 for any free one.")]
Moved = Annotated[str | None, Option(help="Where this collection is now, if it has moved.")]


def label(
    model: options.Model,
    port: Port = defaults.PORT,
    source: Moved = None,
    target: Moved = None,
    device: options.Device = defaults.DEVICE,
) -> None:
    """Label a few target items on a local page, to improve a model and measure it."""
    adaptation = rootshift.label(
        model,
        source=source,
        target=target,
        port=port,
        device=device,
        on_ready=lambda address: say(f"Open {address} to label. Ctrl+C saves and stops."),
        command=options.typed_command(),
    )
    if adaptation is None:
        say("Nothing was labelled, so the model is as it was.")
    else:
        show(
            adaptation, as_json=False, details=[f"Model: {model}. Report: {model / 'report.html'}"]
        )


def serve(
    folder: Annotated[
        Path, Argument(metavar="MODEL_OR_INDEX", help="A folder that adapt or index wrote.")
    ],
    host: Annotated[
        str, Option(help="The address to listen on. Any but this machine's own needs a token.")
    ] = defaults.HOST,
    port: Port = defaults.PORT,
    token: Annotated[
        str | None, Option(envvar="ROOTSHIFT_TOKEN", help="A secret that requests must send.")
    ] = None,
    device: options.Device = defaults.DEVICE,
) -> None:
    """Classify and search over HTTP, and on a local page."""
    rootshift.serve(
        folder,
        host=host,
        port=port,
        token=token,
        device=device,
        on_ready=lambda address: say(f"Serving {address} until Ctrl+C."),
    )
