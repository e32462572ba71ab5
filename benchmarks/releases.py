"""Commands with an empty cache, beside the same commands in another checkout of rootshift."""

import os
import tempfile
from pathlib import Path
from unittest import mock

from benchmarks.common import argument_parser, print_table, run_command

CASES = {
    "`adapt`, DINOv2 alone": ("adapt", "office31/dslr", "office31/webcam"),
    "`adapt`, frozen experts": (
        "adapt",
        "field/magnetic_tiles/bright",
        "field/magnetic_tiles/dark",
    ),
    "`adapt`, with training": ("adapt", "field/meter_digits/wheel", "field/meter_digits/lcd"),
    "`explain`": ("explain", "office31/amazon", "office31/webcam"),
}


def cold_run(checkout, verb, source, target):
    with (
        tempfile.TemporaryDirectory() as scratch,
        mock.patch.dict(os.environ, PYTHONPATH=str(checkout / "src")),
    ):
        return run_command(
            verb, source, target, "--out", f"{scratch}/out", cache=f"{scratch}/cache"
        )


def rows(args):
    for title, (verb, *sides) in CASES.items():
        if args.only not in title:
            continue
        (theirs, their_peak), (ours, peak) = (
            cold_run(checkout, verb, *(args.data / side for side in sides))
            for checkout in (args.other, Path(__file__).parent.parent)
        )
        times = f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.2f}"
        yield title, " to ".join(sides), *times, f"{peak / 1e9:.1f} / {their_peak / 1e9:.1f}"


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("other", type=Path, help="the other checkout")
    parser.add_argument("--only", default="", help="part of the names of commands")
    header = "Command", "Data", "Seconds", "The other's", "Ratio", "Peak GB, ours / the other's"
    print_table(header, rows(parser.parse_args()))
