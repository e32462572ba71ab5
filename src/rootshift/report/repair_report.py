"""The files of `repair`, apart from the network."""

import json
from pathlib import Path

from rootshift.adaptation.labelling.label_tables import write_requests
from rootshift.repairing.repair_outcome import Repair
from rootshift.report.adapt_report import TO_LABEL
from rootshift.report.pages import write_page


def write_repair(repair: Repair, folder: Path, *, command: str) -> None:
    (folder / "summary.json").write_text(json.dumps(repair.summary(), indent=1))
    if repair.to_label:
        write_requests(folder / TO_LABEL, repair.to_label)
    write_page("repair.html", folder / "report.html", result=repair, command=command)
