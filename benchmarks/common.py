"""What every benchmark shares: its command line, its clock and its table."""

import argparse
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import permutations
from pathlib import Path

OFFICE_DOMAINS = ("amazon", "dslr", "webcam")
OFFICE_TASKS = tuple(permutations(OFFICE_DOMAINS, 2))


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="folder that holds office31/, digits/ and shapes/")
    return parser


def task_name(source: str, target: str) -> str:
    return f"{source[0].upper()}→{target[0].upper()}"


def seconds(work: Callable[[], object], *, repeats: int = 1) -> float:
    """The shortest wall-clock time of `repeats` calls."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print Markdown, a row as soon as it is measured."""
    print()
    print("|", " | ".join(header), "|")
    print("|" + " --- |" * len(header), flush=True)
    for row in rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)
