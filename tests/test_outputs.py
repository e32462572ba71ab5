"""Results survive kills and full disks, and users' files survive results."""

import errno
import itertools
import json
import os
import shutil
from functools import partial
from pathlib import Path
from unittest import mock

import pytest

import rootshift
from rootshift import RootshiftError
from rootshift.outputs import MANIFEST, read_description, staged_folder
from tests.support import run


def write(folder, version, names=("a.json", "b.csv", "maps/c.npy")):
    with staged_folder(folder, "model") as stage:
        for name in names:
            (stage / name).parent.mkdir(exist_ok=True)
            (stage / name).write_text(json.dumps({"format": 1, "version": version}))


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    names = (path.relative_to(folder).as_posix() for path in files)
    return {name: (folder / name).read_bytes() for name in names if not name.startswith(".")}


def killed_at(moment, work):
    """Run `work` in a child that dies, with no clean-up, at its nth change to the disk."""
    if (child := os.fork()) == 0:
        counter = itertools.count()

        def dying(operation):
            return lambda *a, **k: os._exit(9) if next(counter) == moment else operation(*a, **k)

        for name in ("replace", "rename", "unlink", "rmdir", "mkdir", "fsync"):
            setattr(os, name, dying(getattr(os, name)))
        try:
            work()
        finally:
            os._exit(0)
    return os.waitpid(child, 0)[1] != 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_kill_at_any_moment_leaves_the_old_result_or_the_new(tmp_path):
    new_names, seen = ("a.json", "b.csv", "d.json"), []
    write(tmp_path / "old", "old")
    write(tmp_path / "new", "new", new_names)
    whole = [contents(tmp_path / name) for name in ("old", "new")]
    for moment in itertools.count():
        folder = shutil.copytree(tmp_path / "old", tmp_path / str(moment))
        if not killed_at(moment, partial(write, folder, "new", new_names)):
            break
        read_description(folder, "a.json", kind="model", newest_format=1)
        seen.append(whole.index(contents(folder)))
        write(folder, "old")
        assert contents(folder) == whole[0]
    assert seen == sorted(seen)
    assert min(seen.count(0), seen.count(1)) > 5


def test_users_files_stay(tmp_path):
    write(tmp_path, 1)
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "maps" / "mine.npy").write_text("mine")
    (tmp_path / "b.csv").write_text("mine")
    write(tmp_path, 2, ("a.json", "b.csv"))
    assert list(contents(tmp_path).values()).count(b"mine") == 3
    assert not (tmp_path / "maps" / "c.npy").exists()
    before = contents(tmp_path)
    with pytest.raises(RootshiftError, match="did not write it"):
        write(tmp_path, 3, ("a.json", "notes.txt"))
    assert contents(tmp_path) == before


def test_a_manifest_cannot_reach_outside_its_folder(tmp_path):
    write(tmp_path / "model", 1)
    (tmp_path / "mine").write_text("mine")
    (tmp_path / "model" / MANIFEST).write_text('{"kind": "model", "files": {"../mine": null}}')
    write(tmp_path / "model", 2, ("other.json",))
    assert (tmp_path / "mine").exists()


def test_two_runs_cannot_write_one_folder(tmp_path):
    with staged_folder(tmp_path, "model"), pytest.raises(RootshiftError, match="another rootshift"):
        write(tmp_path, 1)


def test_foreign_outputs_are_refused_before_the_long_work(model, source, target, tiny, tmp_path):
    (mine := tmp_path / "mine.csv").write_text("path,label\n")
    before = contents(model)
    with mock.patch("rootshift.engine.engine.Engine.read", side_effect=AssertionError):
        run("adapt", source, target, "--out", tmp_path, *tiny).assert_refused(
            "not a rootshift model"
        )
        run("index", source, "--out", model, *tiny).assert_refused("not a rootshift index")
        run("explain", source, target, "--out", mine).assert_refused("is a file")
        run("adapt", source, target, "--out", mine / "model", *tiny).assert_refused("cannot write")
        run("predict", model, target, "--out", mine).assert_refused("did not write it")
        run("evaluate", model, target, "--html", mine).assert_refused("did not write it")
        run("export", model, "--onnx", mine).assert_refused("did not write it")
    assert (contents(tmp_path), contents(model)) == ({"mine.csv": b"path,label\n"}, before)


def test_a_full_disk_loses_nothing(model, source, target, tiny, tmp_path):
    folder = shutil.copytree(model, tmp_path / "model")
    rootshift.predict(model, target, tmp_path / "a.csv")
    before = contents(tmp_path)
    with mock.patch("os.fsync", side_effect=OSError(errno.ENOSPC, "No space left on device")):
        run("adapt", target, source, "--out", folder, *tiny).assert_refused(folder, "No space")
        run("predict", model, source, "--out", tmp_path / "a.csv").assert_refused("No space")
    assert contents(tmp_path) == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "model"]


def cut(file):
    file.write_bytes(file.read_bytes()[:-9])


def flip(file):
    file.write_bytes(file.read_bytes()[:-9] + b"\x01" * 9)


def from_the_future(file):
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 99}))


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("model/weights.safetensors", flip, "damaged"),
        ("model/weights.safetensors", Path.unlink, "damaged"),
        ("model/model.json", cut, "damaged"),
        ("model/model.json", from_the_future, "upgrade rootshift"),
        ("vectors.safetensors", flip, "damaged"),
        ("items.jsonl", cut, "damaged"),
        ("index.json", from_the_future, "upgrade rootshift"),
        ("index.json", Path.unlink, "not a rootshift index"),
    ],
)
def test_damaged_and_newer_results_say_so(model, source, tmp_path, name, damage, message):
    rootshift.index(source, tmp_path, model=model)
    damage(tmp_path / name)
    run("search", tmp_path, source).assert_refused(tmp_path, message)
