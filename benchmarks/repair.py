"""`repair` on networks that were trained on each source, scored on images that nothing saw."""

import time

import pandas as pd
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

import rootshift
from benchmarks import field_cases as cases
from benchmarks import user_models as users
from benchmarks.common import compute_parser, in_parallel, print_table
from benchmarks.repair_peers import batch_norm_adapted, tent
from rootshift.encoders.runtime import Runtime

COLUMNS = ("Before", "AdaBN", "TENT", "Repaired", "Teacher", "Source, change", "Seconds")


def measure(args, direction, architecture):
    name, source_side, target_side = direction
    source, unseen_source = users.split(args.data, name, source_side, "source")
    target, unseen = users.split(args.data, name, target_side, "target")
    file = users.weights_file(args.data, name, source_side, architecture, args.device)
    prepared = users.SIZE, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
    classifier = rootshift.Classifier(file, architecture, *prepared, classes=source.classes)
    start = time.perf_counter()
    given = None if args.source_free else source
    repaired = rootshift.repair(
        given, target, classifier=classifier, steps=args.steps, device=args.device
    )
    row = {"Task": cases.title(direction), "Seconds": time.perf_counter() - start}

    device = Runtime.choose(args.device).device

    def original():
        return users.load(file, architecture, len(source.classes)).to(device)

    networks = {"Before": original(), "Repaired": original()}
    networks["Repaired"].load_state_dict(repaired.weights)
    if not args.source_free:
        images = users.images_of(target).to(device)
        networks |= {"AdaBN": batch_norm_adapted(original(), images)}
        networks |= {"TENT": tent(original(), images)}
        teacher = rootshift.adapt(source, target, device=args.device).model
        row["Teacher"] = 100 * rootshift.evaluate(teacher, unseen, device=args.device).accuracy
    test = users.images_of(unseen), users.labels_of(unseen, source)
    row |= {column: users.accuracy(network, *test) for column, network in networks.items()}
    if len(unseen_source):  # Grocery has one icon a class.
        test = users.images_of(unseen_source), users.labels_of(unseen_source, source)
        before, after = (users.accuracy(networks[n], *test) for n in ("Before", "Repaired"))
        row["Source, change"] = after - before
    if repaired.estimate:
        row["estimates"] = {"Before": repaired.estimate.before, "Repaired": repaired.estimate.after}
    return row | {"Trusted": "yes" if repaired.trusted else "no"}


def print_estimates(models):
    """Each model has pairs of an estimate and the true accuracy in percent."""

    def row(name, pairs):
        errors = pd.Series([100 * e.accuracy - truth for e, truth in pairs if e.reliable])
        held = sum(e.low <= truth / 100 <= e.high for e, truth in pairs)
        figures = f"{errors.abs().mean():.1f}", f"{errors.max():+.1f}"
        return name, f"{held} of {len(pairs)}", len(errors), *figures

    header = "Estimate", "Truth in range", "Reliable", "Its mean error", "Its highest error"
    print_table(header, [row(*model) for model in models.items()])


def report(args, architecture):
    directions = [direction for suite in args.suites for direction in cases.SUITES[suite]]
    planned = [(args, d, architecture) for d in directions if args.only in cases.title(d)]
    runs = []

    def cells(run):
        return (f"{run[column]:.1f}" if column in run else "" for column in COLUMNS)

    def rows():
        for run in in_parallel(measure, planned, args.jobs):
            runs.append(run)
            yield run["Task"], *cells(run), run["Trusted"]
        yield "Mean", *cells(pd.DataFrame(runs).mean(numeric_only=True)), ""

    print_table((architecture, *COLUMNS, "Teacher trusted"), rows())
    if not args.source_free:
        known = [run for run in runs if "estimates" in run]
        models = "Before", "Repaired"
        print_estimates({m: [(run["estimates"][m], run[m]) for run in known] for m in models})


if __name__ == "__main__":
    parser = compute_parser(__doc__)
    parser.add_argument("--architectures", nargs="+", default=[*users.ARCHITECTURES])
    parser.add_argument("--suites", nargs="+", choices=cases.SUITES, default=["field", "office31"])
    parser.add_argument("--source-free", action="store_true")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--only", default="", help="part of the names of tasks")
    args = parser.parse_args()
    for architecture in args.architectures:
        report(args, architecture)
