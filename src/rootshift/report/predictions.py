"""The table of predictions, which `adapt` and `predict` both write."""

from dataclasses import astuple, fields
from pathlib import Path

from rootshift.adaptation.models.model import Prediction, Predictions
from rootshift.data.tabular.writing import write_table

_COLUMNS = [field.name for field in fields(Prediction)]
PREDICTIONS_SIGNATURE = ",".join(_COLUMNS).encode()


def write_predictions(predictions: Predictions, file: Path) -> None:
    write_table(file, _COLUMNS, map(astuple, predictions.predictions))
