"""The rules that docs/architecture.md states."""

import ast
from collections import Counter
from pathlib import Path

import rootshift

ROOT = Path(rootshift.__file__).parent
TREES = {file.relative_to(ROOT): ast.parse(file.read_text()) for file in ROOT.rglob("*.py")}
# From the bottom up. The modules beside these packages are shared by all of them.
LAYERS = [
    *("data", "encoders", "engine", "learning", "domainness", "adaptation"),
    *("classifier", "repairing", "retrieval", "monitoring", "diagnosis"),
    *("report", "serving", "verbs", "cli"),
]


def repeated(names):
    return [name for name, count in Counter(names).items() if count > 1]


def test_no_two_modules_or_classes_share_a_name():
    assert not repeated(file.stem for file in TREES if file.stem != "__init__")
    nodes = (node for tree in TREES.values() for node in ast.walk(tree))
    assert not repeated(node.name for node in nodes if isinstance(node, ast.ClassDef))


def test_imports_point_down():
    upward = [
        (str(file), node.module)
        for file, tree in TREES.items()
        if file.parts[0] in LAYERS
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom)
        and {*node.module.split(".")[1:2]} & {*LAYERS[LAYERS.index(file.parts[0]) + 1 :]}
        and node.module.startswith("rootshift.")
    ]
    assert not upward
