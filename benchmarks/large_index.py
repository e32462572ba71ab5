"""A large index beside exact search: recall@10, the time of one query, and what opening reads.

The vectors are generated, so the data folder is not read. Exact search is one float32
matrix-vector product with the norms computed beforehand. Linux only.
"""

import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common import argument_parser, print_table, seconds
from rootshift.retrieval.vectors import VectorStore

K = 10
QUERIES = 200
ITEMS_PER_CLUSTER = 1_000
SPREAD = 0.5
MEGABYTE = 2**20


def clustered(count, centres, rng):
    """Gaussian clusters that spread in every dimension, which is hard on a graph."""
    vectors = rng.standard_normal((count, centres.shape[1]), dtype=np.float32)
    vectors *= SPREAD
    vectors += centres[rng.integers(len(centres), size=count)]
    return vectors


def resident_megabytes():
    """Private memory and mapped file pages together."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmRSS"].split()[0]) / 1024


def one_at_a_time(search, queries):
    """Each query's keys, and the mean milliseconds of one."""
    start = time.perf_counter()
    found = [search(query) for query in queries]
    return found, 1000 * (time.perf_counter() - start) / len(queries)


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--width", type=int, default=256)
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    clusters = max(1, options.items // ITEMS_PER_CLUSTER)
    centres = rng.standard_normal((clusters, options.width), dtype=np.float32)
    items, queries = clustered(options.items, centres, rng), clustered(QUERIES, centres, rng)

    half_norms = np.einsum("id,id->i", items, items) / 2
    truth, exact_ms = one_at_a_time(
        lambda query: np.argpartition(half_norms - items @ query, K)[:K].copy(), queries
    )

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        built = VectorStore.create(options.width)
        build_seconds = seconds(lambda: built.add(np.arange(len(items)), items))
        built.save(folder)
        size = sum(path.stat().st_size for path in folder.iterdir()) / MEGABYTE

        before, start = resident_megabytes(), time.perf_counter()
        store = VectorStore.open(folder)
        open_seconds, opened = time.perf_counter() - start, resident_megabytes() - before
        found, index_ms = one_at_a_time(lambda query: store.search(query[None], K)[0][0], queries)

    recall = np.mean([np.isin(a, b).mean() for a, b in zip(truth, found, strict=True)])
    print(f"{options.items:,} vectors, {options.width} wide, in {clusters:,} clusters")
    print_table(
        ["Measure", "Value"],
        [
            [f"recall@{K}", f"{recall:.3f}"],
            ["one query, exact", f"{exact_ms:.2f} ms"],
            ["one query, index", f"{index_ms:.2f} ms ({exact_ms / index_ms:.0f}x)"],
            ["build", f"{build_seconds:.0f} s"],
            ["open", f"{open_seconds:.2f} s"],
            ["memory that opening takes", f"{opened:,.0f} MB, for {size:,.0f} MB of files"],
        ],
    )


if __name__ == "__main__":
    main()
