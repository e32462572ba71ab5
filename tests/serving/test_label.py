import shutil
import signal
import subprocess
import sys

import httpx
import pytest

import rootshift
from tests.annotated import scenes, write_yolo
from tests.support import labels_by_name, read_csv, run


def answer(client, state=None, **given):
    """With the true class, unless `given` says otherwise."""
    state = state or client.get("state").json()
    truth = {"kind": "class", "name": state["item"]["name"].split("/")[0]}
    return client.post(
        "answer", json={"run": state["run"], "row": state["item"]["row"], **truth, **given}
    )


def test_the_page_asks_in_the_order_of_the_table_and_saves_what_adapt_would(
    labelling, own_model, source, target, tmp_path
):
    with labelling(own_model) as client:
        run("label", own_model, "--port", 0).assert_refused("another rootshift run")
        for _ in range(30):
            answer(client).raise_for_status()
        assert "Measured on 10 random" in client.post("learn").json()["finding"]
    saved, planned = (read_csv(own_model / name) for name in ("labels.csv", "to_label.csv"))
    assert [(r["path"], r["purpose"]) for r in saved] == [
        (r["path"], r["purpose"]) for r in planned[:30]
    ]
    again = shutil.copytree(own_model, tmp_path / "again")
    by_file = rootshift.adapt(source, target, again, target_labels=own_model / "labels.csv")
    assert by_file.settings["backbone"] == "test_resnet"
    assert by_file.measured == client.outcome.result().measured
    assert rootshift.predict(own_model, target).labels == by_file.predictions.labels


def test_a_second_tab_cannot_overwrite_an_answer(labelling, own_model):
    with labelling(own_model) as client:
        both = client.get("state").json()
        answer(client, both, name="blue")
        assert answer(client, both, name="blue").status_code == 200
        for other in ({"name": "red"}, {"kind": "skip"}):
            assert "Another tab" in answer(client, both, **other).json()["error"]
        assert answer(client, run="earlier").status_code == 409
        assert (
            answer(client, name="purple").status_code == answer(client, row=99).status_code == 422
        )
        assert [row["label"] for row in read_csv(own_model / "labels.csv")] == ["blue"]
        paths = "target/36", "target/-1", "source/41"
        assert [client.get(f"pictures/{path}").status_code for path in paths] == [404, 404, 200]


def test_it_goes_on_from_rows_that_were_filled_in_by_hand(labelling, own_model):
    first, second = read_csv(own_model / "to_label.csv")[:2]
    (own_model / "to_label.csv").write_text(f"path;label\n{first['path']};RED\n{second['path']};\n")
    with labelling(own_model) as client:
        state = client.get("state").json()
    assert (state["labelled"], state["item"]["name"]) == (1, second["path"])
    assert client.outcome.result().labels_learned == 1
    assert "RED" in (own_model / "to_label.csv").read_text()


def test_a_kill_loses_no_answer(labelling, own_model):
    command = sys.executable, "-m", "rootshift", "label", own_model, "--port", "0"
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            with httpx.Client(
                base_url=process.stdout.readline().split()[1], trust_env=False
            ) as client:
                answer(client)
                answer(client, kind="skip")
                before = answer(client, kind="new", name="=amber").json()
        finally:
            process.send_signal(signal.SIGKILL)
    with labelling(own_model) as client:
        after = client.get("state").json()
    assert (after["labelled"], after["item"]["name"]) == (2, before["item"]["name"])
    assert rootshift.load_model(own_model).classes == ("blue", "green", "red", "=amber")


def test_a_collection_that_has_moved_or_was_in_memory_is_asked_for(
    labelling, source, target, tiny, tmp_path
):
    moving, out = shutil.copytree(target, tmp_path / "here"), tmp_path / "model"
    assert run("adapt", source, moving, "--out", out, *tiny).code == 0
    moved, weights = moving.rename(tmp_path / "there"), (out / "weights.safetensors").read_bytes()
    run("label", out).assert_refused("--target")
    with labelling(out, target=moved) as client:
        assert client.get("state").json()["item"]
    assert client.outcome.result() is None
    assert (out / "weights.safetensors").read_bytes() == weights

    backbone = rootshift.Backbone(tiny[1], tiny[3], tiny[5])
    rootshift.adapt(
        source, rootshift.open_collection(moved).sample(30, seed=0), out, backbone=backbone
    )
    with pytest.raises(rootshift.RootshiftError, match="give the target again"):
        rootshift.label(out)


def test_boxes_are_labelled_like_any_other_items(labelling, tiny, tmp_path):
    source, target = (write_yolo(tmp_path / f"{seed}", scenes(5, seed)) for seed in (1, 2))
    assert run("adapt", source, target, "--out", tmp_path / "model", *tiny).code == 0
    truth = labels_by_name(target)
    with labelling(tmp_path / "model") as client:
        item = client.get("state").json()["item"]
        assert client.get(f"pictures/target/{item['row']}").status_code == 200
        answer(client, name=truth[item["name"]]).raise_for_status()
    (saved,) = read_csv(tmp_path / "model" / "labels.csv")
    assert saved["label"] == truth[saved["path"]]
    assert client.outcome.result() is not None
