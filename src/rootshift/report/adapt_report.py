"""The files of `adapt`, apart from the model."""

import json
from pathlib import Path

from rootshift.adaptation.labelling.label_tables import write_requests
from rootshift.adaptation.outcome import Adaptation
from rootshift.report.figures import embedding_plot
from rootshift.report.pages import write_page
from rootshift.report.predictions import write_predictions

TO_LABEL = "to_label.csv"


def write_adaptation(adaptation: Adaptation, folder: Path, *, command: str) -> None:
    (folder / "summary.json").write_text(json.dumps(adaptation.summary(), indent=1))
    write_predictions(adaptation.predictions, folder / "predictions.csv")
    write_requests(folder / TO_LABEL, adaptation.to_label)
    plot = embedding_plot(adaptation.embeddings)
    page = folder / "report.html"
    write_page("adaptation.html", page, result=adaptation, command=command, embedding=plot)
