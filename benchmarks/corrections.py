"""Whether the correction that `explain` offers helps a user's network, on two kinds of shift."""

import runpy
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

import rootshift
from benchmarks import field_cases as cases
from benchmarks import user_models as users
from benchmarks.common import compute_parser, in_parallel, print_table
from benchmarks.planted_causes import WAYS
from benchmarks.repair import print_estimates
from rootshift.data.preprocessing import Preprocessing

BASES = (("aerial", "rsscn7"), ("blood_cells", "tecom"), ("clothing", "photo"))
PLANTED = {
    "blur": WAYS["blur"][0],
    "cast": WAYS["color_cast"][0],
    "gamma": WAYS["brightness"][1],
    "BGR": WAYS["channel_order"][0],
}
COLUMNS = "Shift", "Network", "First cause", "Unexplained", "Correction"
COLUMNS += "Clean", "Shifted", "Corrected"


def pictures(collection):
    return [item.picture(Preprocessing()) for item in collection.items]


def accuracy(network, images, labels):
    resized = np.stack([image.resize((users.SIZE,) * 2) for image in images])
    return users.accuracy(network, torch.from_numpy(resized).permute(0, 3, 1, 2), labels)


def measure(args, name, side, shift, architecture):
    """`shift` is a planted change to held-out source images, or the name of a real target."""
    source, unseen = users.split(args.data, name, side, "source")
    file = users.weights_file(args.data, name, side, architecture, args.device)
    network, clean = users.load(file, architecture, len(source.classes)), None
    if shift in PLANTED:
        random, clean = np.random.default_rng(0), pictures(unseen)
        target = scored = [PLANTED[shift].plant(image, "strong", random) for image in clean]
    else:
        target, unseen = users.split(args.data, name, shift, "target")
        scored = pictures(unseen)
    prepared = users.SIZE, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
    classifier = rootshift.Classifier(file, architecture, *prepared, classes=source.classes)
    labels = users.labels_of(unseen, source)
    with tempfile.TemporaryDirectory() as out:
        options = {"sample": args.sample, "maps": 0, "device": args.device}
        found = rootshift.explain(source, target, out, classifier=classifier, **options)
        before = after = accuracy(network, scored, labels)
        if found.remedy:
            correct = runpy.run_path(Path(out, "correction.py"))["correct"]
            after = accuracy(network, [*map(correct, scored)], labels)
    undone = ", ".join(found.remedy.undoes) if found.remedy else ""
    return {
        "Shift": cases.title((name, side, shift)),
        "Network": architecture,
        "First cause": found.causes[0].name if found.causes else "",
        "Unexplained": "" if found.unexplained is None else f"{found.unexplained:.0%}",
        "Correction": undone + " (rehearsed)" * bool(found.remedy and found.remedy.rehearsed),
        "Clean": accuracy(network, clean, labels) if clean else None,
        "Shifted": before,
        "Corrected": after,
        "kind": shift,
        "estimate": found.estimate.before,
    }


def report(runs):
    done = []

    def rows():
        for run in runs:
            done.append(run)
            yield [f"{run[c]:.1f}" if isinstance(run[c], float) else run[c] or "" for c in COLUMNS]

    print_table(COLUMNS, rows())
    table = pd.DataFrame(done)
    gains = (table["Corrected"] - table["Shifted"])[table["Correction"] != ""]
    print(
        f"\nOf {len(gains)} corrections, {sum(gains > 0)} help, by {gains.mean():.1f} on average."
    )
    # A case without a correction counts, and recovers nothing.
    for kind, part in table.dropna().groupby("kind"):
        lost, gained = ((part[column] - part["Shifted"]).sum() for column in ("Clean", "Corrected"))
        print(f"{kind}: {gained / lost:.0%} of a mean loss of {lost / len(part):.1f} is recovered.")
    print_estimates({"explain": [(run["estimate"], run["Shifted"]) for run in done]})


if __name__ == "__main__":
    parser = compute_parser(__doc__)
    parser.add_argument("kind", choices=("planted", "real"))
    parser.add_argument("--architectures", nargs="+", default=[*users.ARCHITECTURES])
    parser.add_argument("--sample", type=int, default=150, help="images a side for explain")
    parser.add_argument("--only", default="", help="part of the names of shifts")
    args = parser.parse_args()
    shifts = [(*base, change) for base in BASES for change in PLANTED]
    if args.kind == "real":
        shifts = [direction for direction in cases.SUITES["field"] if direction[0] != "grocery"]
    shifts = [shift for shift in shifts if args.only in cases.title(shift)]
    planned = [(args, *shift, network) for shift in shifts for network in args.architectures]
    report(in_parallel(measure, planned, args.jobs))
