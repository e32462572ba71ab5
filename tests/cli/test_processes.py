"""What only a real process can show."""

import json
import os
import resource
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import Image

from tests.support import read_csv, run, write_collection

# Any attempt to look up a host or to connect ends the process.
WITHOUT_NETWORK = """
import os, sys
REACHING_OUT = "socket.connect", "socket.getaddrinfo"
sys.addaudithook(lambda event, _: event in REACHING_OUT and os._exit(70))
from rootshift.cli import main
main()
"""


def start(*arguments, launcher=("-m", "rootshift"), env=None, **options):
    return subprocess.Popen(
        [sys.executable, *launcher, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, "OMP_NUM_THREADS": "1", **(env or {})},
        **options,
    )


def wait_for_entries(process, cache_folder, count):
    while len(list(cache_folder.glob("*/*.entry"))) < count:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)


@pytest.mark.parametrize("arguments", [("--help",), ("adapt", "--help"), ("cache",)])
def test_light_commands_import_no_heavy_library(arguments):
    process = start(*arguments, launcher=("-X", "importtime", "-m", "rootshift"))
    imported = {line.rpartition("|")[2].strip() for line in process.communicate()[1].splitlines()}
    assert process.returncode == 0
    assert "typer" in imported
    assert not imported & {"torch", "numpy"}


def test_ctrl_c_ends_training_quietly_and_keeps_the_old_model(
    model, source, target, tiny, cache_folder
):
    before = (model / "weights.safetensors").read_bytes()
    options = "--method", "network", "--steps", 10**8
    # A shell's background job ignores the signal, and so would its children.
    listening = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    arguments = "adapt", source, target, "--out", model, *tiny, *options
    process = start(*arguments, start_new_session=True, **listening)
    wait_for_entries(process, cache_folder, 2 * 78)
    os.killpg(process.pid, signal.SIGINT)
    _, errors = process.communicate(timeout=60)
    assert process.returncode == 130
    assert "Traceback" not in errors
    assert (model / "weights.safetensors").read_bytes() == before
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)


def test_a_killed_run_is_continued_from_the_cache(source, target, tiny, cache_folder, tmp_path):
    command = "adapt", source, target, "--out", tmp_path / "model", *tiny
    process = start(*command, "--method", "network", "--steps", 10**8)
    wait_for_entries(process, cache_folder, 50)
    process.kill()
    process.communicate()
    kept = {file: file.stat().st_ino for file in cache_folder.glob("*/*.entry")}
    assert run(*command).code == 0
    assert {file: file.stat().st_ino for file in kept} == kept


def test_two_runs_share_one_cache_and_need_no_network(model, cache_folder, tmp_path):
    photos = write_collection(tmp_path / "photos", 60, seed=9)
    processes = [
        start("predict", model, photos, "--out", tmp_path / name, launcher=("-c", WITHOUT_NETWORK))
        for name in ("a.csv", "b.csv")
    ]
    assert [(process.communicate()[1], process.returncode) for process in processes] == [
        ("", 0)
    ] * 2
    first, second = (read_csv(tmp_path / name) for name in ("a.csv", "b.csv"))
    assert [row["label"] for row in first] == [row["label"] for row in second]
    tables = {(tmp_path / name).read_bytes() for name in ("a.csv", "b.csv")}
    assert len(list(cache_folder.glob("*/*"))) - len(tables) == len(first) == 180


def test_weights_come_from_the_hubs_cache_or_give_one_message(source, weights, tmp_path):
    env = {"HF_HUB_CACHE": str(tmp_path / "hub")}
    command = "index", source, "--out", tmp_path / "index", "--backbone", "test_resnet"
    process = start(*command, env={**env, "HF_HUB_OFFLINE": "1"})
    errors = process.communicate()[1]
    assert (process.returncode, errors.count("\n")) == (2, 1)
    assert "cannot fetch the weights" in errors

    repository = tmp_path / "hub" / "models--timm--test_resnet.r160_in1k"
    for folder in ("refs", "snapshots/abc"):
        (repository / folder).mkdir(parents=True)
    (repository / "refs" / "main").write_text("abc")
    (repository / "snapshots" / "abc" / "model.safetensors").symlink_to(weights)
    process = start(*command, "--json", env=env, launcher=("-c", WITHOUT_NETWORK))
    assert json.loads(process.communicate()[0])["count"] == 42


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
def test_oversized_files_are_refused_under_a_cap_on_memory_and_time(tmp_path):
    Image.new("1", (20_000, 20_000)).save(tmp_path / "huge.png")
    (tmp_path / "huge.off").write_text("OFF\n900000000 900000000 0\n")
    (tmp_path / "huge-ubyte").write_bytes(b"\0\0\x08\x03" + np.full(3, 9999, ">u4").tobytes())
    script = """
import sys, rootshift
from rootshift.data.preprocessing import Preprocessing
for path in sys.argv[1:]:
    try:
        rootshift.open_collection(path).items[0].views(Preprocessing())
    except rootshift.RootshiftError as error:
        print(error)
"""

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (400 * 2**20,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    env = {"OPENBLAS_NUM_THREADS": "1"}
    process = start(*tmp_path.iterdir(), launcher=("-c", script), env=env, preexec_fn=cap)
    output, errors = process.communicate()
    assert (output.count("limit"), errors) == (3, "")


def test_missing_and_empty_folders_give_one_message(source, tmp_path):
    out = "--out", tmp_path / "out"
    run("explain", source, tmp_path / "absent", *out).assert_refused("absent", "no such")
    run("explain", tmp_path, source, *out).assert_refused(tmp_path, "no images")
    run("predict", tmp_path, source, *out).assert_refused("not a rootshift model")


@pytest.mark.parametrize(("module", "extra"), [("onnx", "onnx"), ("ray.data", "ray")])
def test_a_missing_extra_names_its_install_command(
    model, source, tmp_path, monkeypatch, module, extra
):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setenv("ROOTSHIFT_CACHE", str(tmp_path / "cache"))
    commands = {
        "onnx": ("export", model, "--onnx", tmp_path / "a.onnx"),
        "ray": ("predict", model, source, "--out", tmp_path / "a.csv", "--ray", "local"),
    }
    run(*commands[extra]).assert_refused(f'pip install ".[{extra}]"')
