"""The files of `explain`."""

import json
from pathlib import Path

import numpy as np

from rootshift.aliases import Floats
from rootshift.data.tabular.writing import write_table
from rootshift.diagnosis.explanation import Explanation
from rootshift.report.figures import score_histogram
from rootshift.report.pages import write_page
from rootshift.report.pictures import MapScale, only_region, outlined, with_edge

# In log odds. Without a floor, the noise between two like collections would fill the scale.
_SMALLEST_EVIDENCE_LIMIT = 2.0


def write_explanation(explanation: Explanation, folder: Path, *, command: str) -> None:
    (folder / "summary.json").write_text(json.dumps(explanation.summary(), indent=1))
    write_table(
        folder / "scores.csv",
        ("path", "side", "domainness", "group"),
        ((s.path, s.side, round(s.domainness, 5), s.group) for s in explanation.scores),
    )
    if explanation.remedy:
        (folder / "correction.py").write_text(explanation.remedy.code)
    for example in explanation.maps:
        (folder / example.file).parent.mkdir(exist_ok=True)
        np.save(folder / example.file, example.values)
    masked = explanation.foreground.examples if explanation.foreground else ()
    scale = _scale(
        [e.values for e in explanation.maps], signed=explanation.map_method == "evidence"
    )
    write_page(
        "explanation.html",
        folder / "report.html",
        result=explanation,
        command=command,
        histogram=score_histogram(explanation.scores) if explanation.scores else None,
        scale=scale,
        region_scale=_scale([image.domainness for image in masked], signed=True),
        outlined=outlined,
        with_edge=with_edge,
        only_region=only_region,
    )


def _scale(maps: list[Floats], *, signed: bool) -> MapScale:
    peak = max((float(np.quantile(np.abs(values), 0.98)) for values in maps), default=0.0)
    return MapScale(max(peak, _SMALLEST_EVIDENCE_LIMIT if signed else 1e-9), signed=signed)
