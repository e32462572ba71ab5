"""The `unfamiliar` flag, on new target images and on images of every other field."""

import numpy as np

import rootshift
from benchmarks import field_cases as cases
from benchmarks.common import compute_parser, in_parallel, print_table

FOREIGN = 30  # Images of each domain.
MIXED_SETS = 4


def flags(predictions):
    return np.array([prediction.unfamiliar for prediction in predictions.predictions])


def paths(collection):
    return [item.location() for item in collection.items]


def measure(args, direction):
    source, target = cases.sides(args.data, direction)
    held_out = np.random.default_rng(0).random(len(target)) < 0.25
    seen, new = (target.select(np.flatnonzero(rows)) for rows in (~held_out, held_out))
    others = [
        [cases.domain(args.data, name, side).sample(FOREIGN, seed=0) for side in sides]
        for name, sides in cases.FIELDS.items()
        if name != direction[0]
    ]
    model = rootshift.adapt(source, seen, device=args.device).model
    known, *foreign = (
        flags(rootshift.predict(model, items, device=args.device)).mean()
        for items in (new, *(paths(first) + paths(second) for first, second in others))
    )
    mixed = []
    random = np.random.default_rng(len(target))
    for place in random.permutation(len(others))[:MIXED_SETS]:
        strangers = paths(others[place][random.integers(2)])[: len(seen) // 10]
        result = rootshift.adapt(source, strangers + paths(seen), device=args.device)
        mixed.append(flags(result.predictions)[: len(strangers)].mean())
    return 100 * np.array([known, np.mean(foreign), min(foreign), np.mean(mixed)])


def main():
    args = compute_parser(__doc__).parse_args()
    directions = cases.SUITES["field"]
    found = list(in_parallel(measure, [(args, direction) for direction in directions], args.jobs))
    rows = zip([*map(cases.title, directions), "Mean"], [*found, np.mean(found, 0)], strict=True)
    print_table(
        ("Flagged, %", "New target images", "Other sets", "The hardest set", "Mixed in"),
        ((name, *(f"{share:.0f}" for share in shares)) for name, shares in rows),
    )


if __name__ == "__main__":
    main()
