"""MAP and First Tier beside pytorch-metric-learning: the scores, the time and the peak memory.

The vectors are generated, so the data folder is not read. The peer needs about 7 GB. Linux only.
Its float32 distances tie or swap now and then, so equality is checked in a second, untimed run
of the peer with float64 distances.
"""

import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import torch

from benchmarks.common import argument_parser, print_table

WIDTH = 256
CLASSES = 100
SPREAD = 3.0
FLOAT64_QUERIES_AT_ONCE = 250


def clustered(count, centres):
    labels = torch.randint(CLASSES, (count,))
    return centres[labels] + SPREAD * torch.randn(count, WIDTH), labels


def rootshift_scorer():
    from rootshift.retrieval.measures import ranking_scores

    def score(*arrays):
        scores = ranking_scores(*arrays)
        return scores.map, scores.first_tier

    return score


def peer_scorer(dtype=torch.float32):
    from pytorch_metric_learning.distances import LpDistance
    from pytorch_metric_learning.evaluation import AccuracyCalculator, CustomKNN

    knn = CustomKNN(LpDistance(normalize_embeddings=False))
    calculator = AccuracyCalculator(
        include=("mean_average_precision", "r_precision"),
        knn_func=lambda query, k, gallery, _: knn(query.to(dtype), k, gallery.to(dtype)),
        device=torch.device("cpu"),
    )

    def score(*arrays):
        scores = calculator.get_accuracy(*arrays)
        return scores["mean_average_precision"], scores["r_precision"]

    return score


def float64_peer_scorer():
    score = peer_scorer(torch.float64)

    def score_in_parts(queries, labels, gallery, gallery_labels):
        parts = torch.arange(len(queries)).split(FLOAT64_QUERIES_AT_ONCE)
        scores = [score(queries[part], labels[part], gallery, gallery_labels) for part in parts]
        return np.average(scores, axis=0, weights=[len(part) for part in parts])

    return score_in_parts


def measure(make_scorer, queries, items):
    torch.manual_seed(0)
    centres = torch.randn(CLASSES, WIDTH)
    arrays = (*clustered(queries, centres), *clustered(items, centres))
    score = make_scorer()
    start = time.perf_counter()
    scores = score(*arrays)
    taken = time.perf_counter() - start
    return *scores, taken, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def in_new_process(*arguments):
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def differences(ours, theirs):
    return [f"{abs(a - b):.0e}" for a, b in zip(ours[:2], theirs[:2], strict=True)]


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--queries", type=int, default=2_000)
    parser.add_argument("--items", type=int, default=50_000)
    options = parser.parse_args()
    ours = in_new_process(rootshift_scorer, options.queries, options.items)
    peer = in_new_process(peer_scorer, options.queries, options.items)
    precise = in_new_process(float64_peer_scorer, options.queries, options.items)

    print(f"{options.queries:,} queries, {options.items:,} items, {WIDTH} wide")
    rows = [
        [name, f"{mean_ap:.7f}", f"{first_tier:.7f}", f"{taken:.2f}", f"{peak:,.0f}"]
        for name, (mean_ap, first_tier, taken, peak) in [
            ("rootshift", ours),
            ("pytorch-metric-learning", peer),
        ]
    ]
    ratios = [f"{b / a:.1f}x" for a, b in zip(ours[2:], peer[2:], strict=True)]
    rows.append(["difference, ratio", *differences(ours, peer), *ratios])
    rows.append(["difference from the peer in float64", *differences(ours, precise), "", ""])
    print_table(["", "MAP", "First Tier", "Seconds", "Peak MB of the process"], rows)


if __name__ == "__main__":
    main()
