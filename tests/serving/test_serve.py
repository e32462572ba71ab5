import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest import mock

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

import rootshift
from rootshift.engine.request_queue import RequestQueue
from rootshift.serving import guard
from tests.support import CPU, run, write_shapes

TOKEN = "a-token-of-enough-length"


@pytest.fixture(scope="module")
def client(serving, index):
    with serving(index) as client:
        yield client


@pytest.fixture(scope="module")
def photo(target):
    return target / "red" / "00.png"


def found(client, photo, **parameters):
    reply = client.post("search", content=photo.read_bytes(), params=parameters)
    return reply.json()["results"][0]["matches"]


def test_the_replies_are_the_commands_json(client, model, index, photo, tmp_path):
    expected = run("predict", model, photo, "--out", tmp_path / "p.csv", "--json").json
    confidence = pytest.approx(expected["predictions"][0]["confidence"], abs=0.01)
    expected["predictions"][0]["confidence"] = confidence
    as_form = client.post("predict", files={"file": (photo.name, photo.read_bytes())})
    as_body = client.post("predict", content=photo.read_bytes(), params={"name": photo.name})
    assert as_form.json() == as_body.json() == expected

    (expected,) = run("search", index, photo, "-k", 3, "--json").json["results"]
    for ours, theirs in zip(found(client, photo, k=3), expected["matches"], strict=True):
        distance = pytest.approx(theirs["distance"], abs=0.01)
        assert ours == theirs | {"distance": distance, "id": mock.ANY}


def test_a_match_has_a_picture_and_finds_itself(client, photo):
    match = found(client, photo)[2]
    assert client.get(f"gallery/{match['id']}/picture").content.startswith(b"\xff\xd8")
    again = client.get(f"gallery/{match['id']}/matches").json()["results"][0]["matches"]
    assert again[0]["path"] == match["path"]


def test_only_the_gallerys_pictures_are_served(client, photo):
    version = found(client, photo)[0]["id"].partition("-")[0]
    for name in (f"{version}-42", f"{version}--1", f"{version}-{photo.name}", "0-0", photo):
        assert client.get(f"gallery/{name}/picture").status_code == 404
    assert client.get("page/%2e%2e/guard.py").status_code == 404
    assert client.post("search", params={"name": str(photo)}, content=b"x").status_code == 422


@pytest.mark.parametrize(
    ("request_", "status", "words"),
    [
        ({"content": b""}, 400, "send an image"),
        ({"content": b"not an image"}, 422, "upload"),
        ({"content": b"x", "params": {"name": "a.mp4"}}, 422, "is a video"),
        ({"content": b"OFF\n3", "params": {"name": "a.off"}}, 422, "a.off"),
        ({"content": b"x", "params": {"k": 0}}, 422, "k:"),
        ({"content": b"x", "headers": {"content-type": "multipart/form-data"}}, 400, "boundary"),
        ({"content": bytes(2001)}, 413, "limit"),
        ({"content": [bytes(1001)] * 2}, 413, "limit"),
        ({"headers": {"host": "example.org"}}, 403, "localhost"),
        ({"headers": {"origin": "http://example.org"}}, 403, "other sites"),
        ({"headers": {"origin": "null"}}, 403, "other sites"),
        ({"headers": {"sec-fetch-site": "same-site"}}, 403, "other sites"),
    ],
)
def test_a_bad_request_is_told_why(client, request_, status, words, monkeypatch):
    monkeypatch.setattr(guard, "MOST_BYTES", 2000)
    reply = client.post("search", **request_)
    assert (reply.status_code, words in reply.json()["error"]) == (status, True)
    assert client.get("healthz").json()["status"] == "ok"


def test_a_stalled_upload_times_out_and_too_many_get_503(client, photo, monkeypatch):
    monkeypatch.setattr(guard, "MOST_REQUESTS", 1)
    monkeypatch.setattr(guard, "SECONDS_FOR_A_BODY", 2)
    with socket.create_connection((client.base_url.host, client.base_url.port)) as stalled:
        head = (
            "POST /search HTTP/1.1",
            "Host: localhost",
            "Content-Length: 9",
            "Expect: 100-continue",
        )
        stalled.sendall("\r\n".join([*head, "", ""]).encode())
        assert b" 100 " in stalled.recv(1000)
        refused = client.post("search", content=photo.read_bytes())
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        assert b" 408 " in stalled.recv(1000)
    assert found(client, photo)


def test_concurrent_requests_each_get_their_own_answer(client, target):
    files = sorted(target.rglob("*.png"))
    contents = [b"broken", *(file.read_bytes() for file in files)]
    with ThreadPoolExecutor(16) as pool:
        broken, *replies = pool.map(lambda body: client.post("predict", content=body), contents)
    assert broken.status_code == 422
    labels = [reply.json()["predictions"][0]["label"] for reply in replies]
    assert labels == [file.parent.name for file in files]
    families = text_string_to_metric_families(client.get("metrics").text)
    samples = {sample.name: sample.value for family in families for sample in family.samples}
    assert samples["rootshift_batch_items_sum"] >= len(contents)


def test_waiting_tasks_are_batched_and_a_failed_batch_does_not_end_the_queue():
    sizes = []

    def work(tasks):
        sizes.append(len(tasks))
        return [10 // task for task in tasks]

    queue = RequestQueue(work, 4, CPU)
    futures = [queue.submit(task) for task in range(1, 41)]
    with ThreadPoolExecutor(1) as pool, ExitStack() as ending:
        pool.submit(queue.work_until, stop := threading.Event())
        ending.callback(stop.set)
        assert [future.result() for future in futures] == [10 // task for task in range(1, 41)]
        assert isinstance(queue.submit(0).exception(), ZeroDivisionError)
        assert queue.submit(5).result() == 2
    assert 1 < max(sizes) <= 4


def test_a_changed_index_is_picked_up_whole(serving, model, source, target, photo, tmp_path):
    rootshift.index(source, tmp_path, model=model)
    with serving(tmp_path) as client, ThreadPoolExecutor(1) as pool:
        old, done = found(client, photo)[0]["id"], threading.Event()

        def counts():
            return {len(found(client, photo, k=99)) for _ in iter(done.is_set, True)}

        seen = pool.submit(counts)
        try:
            for gallery in (target, source, target):
                rootshift.index(gallery, tmp_path, model=model)
        finally:
            done.set()
        assert seen.result() <= {36, 42}
        assert len(found(client, photo, k=99)) == 36
        assert client.get(f"gallery/{old}/picture").status_code == 404
        shutil.rmtree(tmp_path)
        assert len(found(client, photo, k=99)) == 36


def test_a_mesh_finds_its_like(serving, tiny, tmp_path):
    shapes = write_shapes(tmp_path / "cad", 2, "off", seed=0)
    assert run("index", shapes, "--out", tmp_path / "index", *tiny).code == 0
    with serving(tmp_path / "index") as client:
        match = found(client, shapes / "ball" / "1.off", name="query.off")[0]
        assert match["path"] == "ball/1.off"
        assert client.get(f"gallery/{match['id']}/picture").status_code == 200
        assert "classes" in client.post("predict", content=b"x").json()["error"]


def test_a_token_guards_everything_that_holds_data(serving, model, photo):
    with serving(model, token=TOKEN) as client:
        statuses = [
            client.post("predict", content=photo.read_bytes(), headers=headers).status_code
            for headers in ({}, *({"authorization": f"Bearer {t}"} for t in (TOKEN[1:], TOKEN)))
        ]
        assert statuses == [401, 401, 200]
        assert [client.get(path).status_code for path in ("", "healthz", "metrics")] == [
            200,
            200,
            401,
        ]
    with pytest.raises(httpx.ConnectError):
        httpx.get(client.base_url, trust_env=False)


def test_the_command_refuses_what_it_cannot_serve_safely(client, index, source):
    with mock.patch("socket.create_server", side_effect=AssertionError):
        for host in ("0.0.0.0", ""):
            run("serve", index, "--host", host).assert_refused("needs a token")
        run("serve", index, "--token", "short").assert_refused("16")
    run("serve", index, "--port", client.base_url.port).assert_refused("cannot listen")
    run("serve", source, "--port", 0).assert_refused("not a rootshift model or index")


def test_the_openapi_description_has_the_endpoints(client):
    paths = client.get("openapi.json").json()["paths"]
    assert {"/predict", "/search", "/healthz", "/metrics"} <= set(paths)
    assert "multipart/form-data" in paths["/search"]["post"]["requestBody"]["content"]
