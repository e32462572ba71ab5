"""Default `adapt` between simulated scans and CAD models, beside the plain backbone."""

from sklearn.preprocessing import normalize

import rootshift
from benchmarks import tasks
from benchmarks.common import compute_parser, print_table


def rows(args):
    for name, reverse in (("Simulated scans to CAD", False), ("CAD to simulated scans", True)):
        task = tasks.shapes(args.data, reverse=reverse)
        queries, gallery = (
            rootshift.features(side, device=args.device) for side in (task.queries, task.source)
        )
        raw = rootshift.ranking_scores(
            normalize(queries.values), queries.labels, normalize(gallery.values), gallery.labels
        )
        yield name, "raw features", f"{raw.map:.3f}", f"{raw.first_tier:.3f}", ""
        for method in ("none", "refine"):
            found = tasks.scores(task, args.device, method=method)
            yield name, method, f"{found[0]:.3f}", f"{found[1]:.3f}", f"{100 * found[2]:.1f}"


if __name__ == "__main__":
    header = ("Task", "Method", "MAP", "First Tier", "Accuracy")
    print_table(header, rows(compute_parser(__doc__).parse_args()))
