import json
import shutil
from pathlib import Path

import pytest

from rootshift.adaptation.models import storage
from rootshift.monitoring import history
from rootshift.retrieval import index
from tests.formats.make import answers
from tests.formats.make_monitor import check, later_batch
from tests.support import read_csv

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


@pytest.mark.parametrize("version", range(1, history.FORMAT + 1))
def test_a_saved_monitor_keeps_its_history_and_goes_on(version, tmp_path):
    saved = HERE / f"monitor-{version}"
    folder = shutil.copytree(saved, tmp_path / "watch")
    assert check(None, later_batch(), folder).status == "ok"
    *kept, _ = read_csv(folder / "history.csv")
    assert kept == read_csv(saved / "history.csv")
    assert [row["status"] for row in kept] == ["ok", "alarm"]
    assert "<img" in (folder / "report.html").read_text()
