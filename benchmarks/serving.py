"""`serve` beside the bare encoder and `index`, and how quickly the page of `label` responds."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch
from urllib.parse import urlsplit

import numpy as np
import psutil
from playwright.sync_api import sync_playwright

import rootshift
from benchmarks.common import argument_parser, print_table, seconds, timed

CLIENTS, ROUNDS, INDEXED, TARGET_ITEMS, ANSWERS = 16, 4, 200, 10_000, 100
# In the page: the milliseconds from a key until the next picture is drawn, and the model follows.
TIME_AN_ANSWER = """async (truths) => {
    const frame = () => new Promise(requestAnimationFrame);
    const picture = document.getElementById("picture"), shown = picture.src;
    const truth = truths[document.getElementById("name").textContent];
    const button = [...document.getElementById("found").children].find(b => b.innerText == truth);
    performance.clearResourceTimings();
    const start = performance.now();
    button.click();
    while (picture.src == shown || !picture.complete) await frame();
    const drawn = performance.now() - start;
    while (!performance.getEntriesByName(`${location.origin}/learn`).length) await frame();
    return [drawn, performance.now() - start];
}"""


@contextmanager
def started(*arguments):
    command = sys.executable, "-m", "rootshift", *map(str, arguments), "--port", "0"
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[1], psutil.Process(process.pid)
        finally:
            process.kill()


def search_all(address, photos):
    """One client. It returns the number of errors."""
    connection, errors = HTTPConnection(urlsplit(address).netloc), 0
    for photo in photos:
        connection.request("POST", "/search", photo)
        with connection.getresponse() as response:
            errors += not (response.read() and response.status == 200)
    return errors


def crowd(address, photos, count):
    shares = ([*islice(cycle(photos), first, count, CLIENTS)] for first in range(CLIENTS))
    with ThreadPoolExecutor(CLIENTS) as pool:
        return sum(pool.map(lambda share: search_all(address, share), shares))


def serve_rows(args, folder):
    engine, index = rootshift.Engine("cpu"), folder / "index"
    gallery = rootshift.open_collection(args.data / "office31" / "amazon").sample(INDEXED, seed=0)
    photos = [Path(item.location()).read_bytes() for item in gallery.items]
    options = {"backbone": args.backbone, "engine": engine}
    rootshift.index(gallery, index, **options)

    def index_rate():
        with TemporaryDirectory() as empty, patch.object(engine.cache, "folder", Path(empty)):
            return INDEXED / seconds(lambda: rootshift.index(gallery, folder / "other", **options))

    encoder = engine.encoder(args.backbone)
    pixels = gallery.items[0].views(encoder.preprocessing)[None].copy()
    with started("serve", index, "--device", "cpu") as (address, process):
        search_all(address, photos[:5])
        bare, ours = np.median(
            [
                [
                    seconds(lambda: [engine.encode(pixels, encoder) for _ in range(20)]) * 50,
                    seconds(lambda: search_all(address, photos[:20])) * 50,
                ]
                for _ in range(5)
            ],
            axis=0,
        )
        yield "One search, ms", f"{ours:.1f}", f"{bare:.1f} for the encoder", f"{ours / bare:.2f}"
        errors, memory, rates, count = 0, [], [], args.requests // ROUNDS
        for _ in range(ROUNDS):  # In turns, as a shared machine's speed drifts.
            took, failed = timed(lambda: crowd(address, photos, count))
            errors += failed
            memory.append(process.memory_info().rss // 10**6)
            rates.append((count / took, index_rate()))
        ours, theirs = np.mean(rates, axis=0)
        name = f"{CLIENTS} clients, items a second"
        yield name, f"{ours:.1f}", f"{theirs:.1f} for index", f"{ours / theirs:.2f}"
        yield f"Errors in {args.requests:,} requests", errors, "", ""
        yield "MB after each quarter", ", ".join(map(str, memory)), "", ""


def label_rows(args, folder):
    digits, backbone = args.data / "digits", rootshift.Backbone("resnet18", size=64)
    source, target = digits / "usps.h5:train", digits / "t10k-images-idx3-ubyte.gz"
    opened = rootshift.open_collection(target)
    assert len(opened) == TARGET_ITEMS
    truths = dict(zip((item.name for item in opened.items), opened.labels, strict=True))
    rootshift.adapt(source, target, folder / "model", backbone=backbone)
    with started("label", folder / "model") as (address, _), sync_playwright() as playwright:
        quiet = "--disable-background-networking", "--disable-component-update", "--disable-quic"
        page = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=quiet
        ).new_page()
        page.goto(address, wait_until="networkidle")
        known = page.evaluate_handle("truths => truths", truths)
        times = np.array([page.evaluate(TIME_AN_ANSWER, known) for _ in range(ANSWERS)])
    for name, column in zip(("The next picture", "The model follows"), times.T, strict=True):
        yield name, *(f"{at:.0f}" for at in np.percentile(column, (50, 95, 100)))


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("parts", nargs="+", choices=("serve", "label"))
    parser.add_argument("--backbone", default="dinov2-small")
    parser.add_argument("--requests", type=int, default=10_000)
    args = parser.parse_args()
    with TemporaryDirectory() as folder:
        if "serve" in args.parts:
            print_table(("", "serve", "Beside it", "Ratio"), serve_rows(args, Path(folder)))
        if "label" in args.parts:
            header = "Milliseconds", "Median", "95th percentile", "Longest"
            print_table(header, label_rows(args, Path(folder)))


if __name__ == "__main__":
    main()
