import queue
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import pytest
from playwright.sync_api import sync_playwright

import rootshift
from tests.support import run

QUIET = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)


@contextmanager
def _started(verb, folder, end, **options):
    addresses = queue.Queue()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(verb, folder, port=0, on_ready=addresses.put, **options)
        running.add_done_callback(lambda _: addresses.put(None))
        address = addresses.get() or running.result()
        with httpx.Client(base_url=address, trust_env=False, timeout=60) as client:
            client.outcome = running
            try:
                yield client
            finally:
                end(client)
        running.result()


@pytest.fixture(scope="session")
def serving():
    """`with serving(folder) as client`"""

    def start(folder, **options):
        stop = threading.Event()
        return _started(rootshift.serve, folder, lambda _: stop.set(), stop=stop, **options)

    return start


@pytest.fixture(scope="session")
def labelling():
    def finish(client):
        with suppress(httpx.TransportError):
            client.post("finish")

    return lambda folder, **options: _started(rootshift.label, folder, finish, **options)


@pytest.fixture(scope="session")
def index(model, source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served") / "index"
    assert run("index", source, "--model", model, "--out", folder).code == 0
    return folder


@pytest.fixture
def own_model(model, tmp_path):
    return shutil.copytree(model, tmp_path / "model")


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser):
    """It fails the test on a script's error, or on a request to any other host."""
    context, faults = browser.new_context(), []
    context.on("weberror", lambda error: faults.append(error.error))
    local = "http://127.0.0.1:", "blob:http://127.0.0.1:", "data:"
    context.on("request", lambda sent: sent.url.startswith(local) or faults.append(sent.url))
    yield context.new_page()
    context.close()
    assert not faults
