"""The files of `adapt`, apart from the model."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from rootshift.adaptation.adapting import Adaptation
from rootshift.data.tables import write_table
from rootshift.report.figures import embedding_plot
from rootshift.report.pages import write_page
from rootshift.report.pictures import thumbnail
from rootshift.report.predictions import write_predictions

TO_LABEL = "to_label.csv"

_PICTURES_SHOWN = 18

Entry = TypeVar("Entry")


def write_adaptation(adaptation: Adaptation, folder: Path, *, command: str) -> None:
    (folder / "summary.json").write_text(json.dumps(adaptation.summary(), indent=1))
    write_predictions(adaptation.predictions, folder / "predictions.csv")
    # No prediction stands beside the blank, as it would sway whoever labels.
    write_table(folder / TO_LABEL, ("path", "label"), ((path, "") for path in adaptation.to_label))
    items, reading = adaptation.target_items.items, adaptation.model.reading
    unfamiliar = [row for row, p in enumerate(adaptation.predictions.predictions) if p.unfamiliar]
    write_page(
        "adaptation.html",
        folder / "report.html",
        result=adaptation,
        command=command,
        embedding=embedding_plot(adaptation.embeddings),
        changes=_spread(adaptation.changes),
        unfamiliar=_spread(unfamiliar),
        picture=lambda row: thumbnail(items[row], reading),
    )


def _spread(entries: Sequence[Entry]) -> Sequence[Entry]:
    """Evenly spaced, so that the pictures are typical and not the best cases."""
    return entries[:: len(entries) // (_PICTURES_SHOWN + 1) + 1][:_PICTURES_SHOWN]
