"""The manual's examples, run on small collections with a tiny network under every short name."""

import inspect
import re
import shlex
import shutil
from pathlib import Path

import pytest
import timm

import rootshift
from rootshift.repairing import distillation
from rootshift.verbs import retraining
from tests.annotated import scenes, write_coco, write_yolo
from tests.support import run, write_shapes

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TINY = "test_resnet"
EXAMPLE = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def pages_where(pattern):
    pages = [page for page in PAGES if re.search(pattern, page.read_text())]
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture
def workspace(source, target, checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    create = timm.create_model
    monkeypatch.setattr(
        timm, "create_model", lambda name, **rest: create(name.replace("resnet18", TINY), **rest)
    )
    # Export and training are slow, and have tests of their own.
    monkeypatch.setattr(retraining, "find_spec", lambda _: None)
    monkeypatch.setattr(distillation, "_steps_on_cpu", lambda _: 5)
    shutil.copytree(source, "catalogue")
    shutil.copytree(target, "field")
    shutil.copy(target / "red" / "00.png", "photo.png")
    shutil.copy(checkpoint, "mine.pt")
    Path("classes.txt").write_text("blue\ngreen\nred\n")
    write_yolo(tmp_path / "lab_a", scenes(6, seed=0))
    write_coco(tmp_path / "lab_b", scenes(6, seed=1))
    write_shapes(tmp_path / "cad", 2, "off", seed=0)


@pages_where(EXAMPLE)
@pytest.mark.usefixtures("tiny_defaults", "workspace")
def test_examples_run(page):
    names = {}
    for language, code in EXAMPLE.findall(page.read_text()):
        if language == "python":
            exec(code, names)
        for line in re.findall(r"^rootshift (.*)", code * (language == "sh"), re.MULTILINE):
            outcome = run(*shlex.split(line, comments=True))
            assert outcome.code == 0, outcome.stderr


@pages_where(r"\]\(")
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.usefixtures("tiny_defaults", "workspace")
def test_the_public_functions_describe_their_parameters_and_their_examples_run():
    public = [getattr(rootshift, name) for name in dir(rootshift) if name.islower()]
    functions = [f for f in public if inspect.isfunction(f) and f.__module__ != "importlib"]
    rootshift.adapt("catalogue", "field", "model")
    rootshift.index("catalogue", "index", model="model")
    for function in (*(f for f in functions if f.__name__[0] != "_"), rootshift.Engine):
        text = inspect.getdoc(function)
        described = re.findall(r"\w+", " ".join(re.findall(r"^    ([\w, ]+):", text, re.MULTILINE)))
        assert sorted(described) == sorted(inspect.signature(function).parameters), function
        example = "\n".join(re.findall(r">>> (.*)", text))
        assert example
        if function.__name__ not in ("demo", "export", "label", "serve"):  # These run elsewhere.
            exec(example, {"rootshift": rootshift})
