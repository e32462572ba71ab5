"""The files of `search`, `evaluate` and `sweep`."""

from dataclasses import astuple, fields
from functools import cache
from pathlib import Path

from PIL import Image

from rootshift.data.collection import Collection
from rootshift.data.items import thumbnail
from rootshift.data.opening import reopen_item
from rootshift.data.preprocessing import Preprocessing
from rootshift.data.tables import write_table
from rootshift.report.figures import precision_recall_plot, sensitivity_plot
from rootshift.report.pages import write_page
from rootshift.retrieval.evaluation import Evaluation
from rootshift.retrieval.index import Entry, Search
from rootshift.retrieval.sweep import Sweep, Trial

_MOST_PICTURES = 2000


def write_search(
    search: Search, queries: Collection, preprocessing: Preprocessing | None, file: Path
) -> None:
    @cache
    def match_picture(entry: Entry) -> Image.Image | None:
        item = reopen_item(Path(entry.location), up=entry.up) if entry.location else None
        return thumbnail(item, preprocessing)

    write_page(
        "search.html",
        file,
        result=search,
        shown=search.results[: max(1, _MOST_PICTURES // (len(search.results[0].matches) + 1))],
        query_picture=lambda row: thumbnail(queries.items[row], preprocessing),
        match_picture=match_picture,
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
