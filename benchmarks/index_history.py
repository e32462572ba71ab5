"""Recall of an approximate index after parts of it have been replaced, again and again.

The vectors form no clusters, which is the case in which stale links cost most.
"""

import numpy as np

from benchmarks.common import argument_parser, print_table, seconds
from benchmarks.large_index import K
from rootshift.retrieval.vectors import VectorStore

# The share that is replaced at each step. 4.5% is just too little for the graph to be built anew.
SHARES = (0, 0.5, 0.5, 0.5, 0.045, 0.01)
QUERIES = 300


def rows(count, width):
    random = np.random.default_rng(0)

    def draw(number):
        return random.standard_normal((number, width), dtype=np.float32)

    items, queries = draw(count), draw(QUERIES)
    keys, store = np.arange(count), VectorStore.create(width)
    store.add(keys, items)

    def replace(leaving):
        store.remove(keys[leaving])
        keys[leaving] = keys.max() + 1 + np.arange(len(leaving))
        items[leaving] = draw(len(leaving))
        store.add(keys[leaving], items[leaving])

    for share in SHARES:
        leaving = random.permutation(count)[: round(share * count)]
        time = seconds(lambda leaving=leaving: replace(leaving)) if share else 0
        distances = np.square(items).sum(axis=1) / 2 - queries @ items.T
        truth, found = keys[distances.argpartition(K)[:, :K]], store.search(queries, K)[0]
        recall = np.mean([np.isin(*pair) for pair in zip(truth, found, strict=True)])
        yield f"{share:.1%}", f"{recall:.3f}", f"{time:.0f}"


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("--items", type=int, default=60_000)
    parser.add_argument("--width", type=int, default=64)
    args = parser.parse_args()
    print_table(("Then replaced", "Recall@10", "Seconds"), rows(args.items, args.width))
