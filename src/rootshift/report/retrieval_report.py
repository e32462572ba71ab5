"""The files of `search`, `evaluate` and `sweep`."""

from dataclasses import astuple, fields
from pathlib import Path

from rootshift.adaptation.models.model import Model
from rootshift.data.collection import Collection
from rootshift.data.tabular.writing import write_table
from rootshift.engine.fetching import thumbnails
from rootshift.report.figures import precision_recall_plot, sensitivity_plot
from rootshift.report.pages import write_page
from rootshift.retrieval.evaluation import Evaluation
from rootshift.retrieval.index import Search, gallery_items
from rootshift.retrieval.sweep import Sweep, Trial

_MOST_PICTURES = 2000


def write_search(search: Search, queries: Collection, model: Model, file: Path) -> None:
    shown = search.results[: max(1, _MOST_PICTURES // (len(search.results[0].matches) + 1))]
    entries = list({match.entry for found in shown for match in found.matches})
    matches = gallery_items(entries, model)
    write_page(
        "search.html",
        file,
        result=search,
        shown=shown,
        query_pictures=thumbnails(queries.items[: len(shown)], model.preprocessing),
        match_pictures=dict(zip(entries, thumbnails(matches, model.preprocessing), strict=True)),
    )


def write_evaluation(evaluation: Evaluation, file: Path) -> None:
    curve = precision_recall_plot(evaluation.ranking) if evaluation.ranking else None
    write_page("evaluation.html", file, result=evaluation, curve=curve)


def write_sweep(sweep: Sweep, folder: Path, *, command: str) -> None:
    columns = [field.name for field in fields(Trial)]
    write_table(folder / "sweep.csv", columns, map(astuple, sweep.trials))
    plot = sensitivity_plot(sweep)
    plot.save(folder / "sensitivity.png")
    write_page("sweep.html", folder / "report.html", result=sweep, plot=plot, command=command)
