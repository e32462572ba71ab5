"""The table of predictions, which `adapt` and `predict` both write."""

from dataclasses import astuple, fields
from pathlib import Path

from rootshift.adaptation.models.model import Prediction, Predictions
from rootshift.data.annotations.crops import BOX_NAME
from rootshift.data.tabular.writing import write_table

_COLUMNS = [field.name for field in fields(Prediction)]
PREDICTIONS_SIGNATURE = ",".join(_COLUMNS).encode()


def write_predictions(predictions: Predictions, file: Path) -> None:
    """Boxes also get the parts of their names as columns."""
    rows = [*map(astuple, predictions.predictions)]
    boxes = [box for row in rows if (box := BOX_NAME.fullmatch(row[0]))]
    if len(boxes) < len(rows):
        write_table(file, _COLUMNS, rows)
    else:
        wide = ((*row, *box.groups()) for row, box in zip(rows, boxes, strict=True))
        write_table(file, [*_COLUMNS, *BOX_NAME.groupindex], wide)
