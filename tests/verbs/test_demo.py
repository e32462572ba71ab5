import pytest

from rootshift.verbs import demo
from tests.support import run


@pytest.mark.usefixtures("tiny_defaults")
def test_the_demo_runs_every_step_and_writes_its_pages(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "find_spec", lambda _: None)  # Export has tests of its own.
    found = run("demo", "--out", tmp_path, "--json").json
    assert {"explain", "adapt", "monitor", "repair", "sweep"} <= {s["name"] for s in found["steps"]}
    assert {page.parent.name for page in tmp_path.glob("*/report.html")} == {
        *("explain", "model", "monitor", "repaired", "sweep")
    }
