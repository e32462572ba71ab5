import json
from pathlib import Path

import pytest

from rootshift.adaptation.models import storage
from rootshift.retrieval import index
from tests.formats.make import answers

HERE = Path(__file__).parent
SAVED = [folder for folder in sorted(HERE.glob("v*/*")) if folder.is_dir()]


def test_every_format_version_has_fixtures():
    newest = max(storage.FORMAT, index.FORMAT)
    assert {folder.parent.name for folder in SAVED} == {f"v{n + 1}" for n in range(newest)}


@pytest.mark.parametrize("folder", SAVED, ids=lambda folder: f"{folder.parent.name}-{folder.name}")
def test_saved_files_give_the_answers_that_they_gave(folder):
    expected = json.loads((folder.parent / "expected.json").read_text())[folder.name]
    # The tolerance is for processors that compute in another precision.
    assert answers(folder) == [[name, pytest.approx(value, abs=0.02)] for name, value in expected]
