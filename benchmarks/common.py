"""What every benchmark shares: its command line, its clock and its table."""

import argparse
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import permutations
from pathlib import Path
from typing import Any

OFFICE_DOMAINS = ("amazon", "dslr", "webcam")
OFFICE_TASKS = tuple(permutations(OFFICE_DOMAINS, 2))
TIMED = """
import sys, time
from pathlib import Path
import numpy, rootshift
from benchmarks.peers import timm_features
getattr(rootshift, {verb!r})  # Imports are not timed.
start = time.perf_counter()
result = {call}
print(time.perf_counter() - start)
{after}
"""


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder of data sets; see docs/benchmarks")
    return parser


def compute_parser(description: str | None) -> argparse.ArgumentParser:
    """For benchmarks of quality, whose runs are independent of each other."""
    parser = argument_parser(description)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--jobs", type=int, default=1, help="runs at once, each on one core")
    return parser


def in_parallel(work: Callable, cases: Sequence[tuple], jobs: int) -> Iterator:
    """`work(*case)` for each case, in order."""
    if jobs == 1:
        yield from (work(*case) for case in cases)
        return
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(jobs, context, initializer=_use_one_core) as pool:
        yield from pool.map(work, *zip(*cases, strict=True))


def _use_one_core() -> None:
    import torch

    torch.set_num_threads(1)


def task_name(source: str, target: str) -> str:
    return f"{source[0].upper()}→{target[0].upper()}"


def timed(work: Callable, *, repeats: int = 1) -> tuple[float, Any]:
    """The shortest wall-clock time of `repeats` calls, and what the last one returned."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def seconds(work: Callable[[], object], *, repeats: int = 1) -> float:
    return timed(work, repeats=repeats)[0]


def run_python(*arguments: object, cache: str | Path) -> tuple[float, int, str]:
    """Seconds, peak bytes of memory and output of a new Python process."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, "ROOTSHIFT_CACHE": str(cache)},
        stdout=subprocess.PIPE,
        text=True,
    )
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, int("monitor" in arguments)):  # 1 is an alarm.
        raise subprocess.CalledProcessError(status, process.args)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - start, peak, output


def run_command(*arguments: object, cache: str | Path) -> tuple[float, int]:
    """Seconds and peak bytes of memory of one `rootshift` command."""
    return run_python("-m", "rootshift", *arguments, cache=cache)[:2]


def run_call(verb: str, call: str, cache: str | Path, after: str = "") -> tuple[float, int]:
    """Seconds and peak bytes of memory of one Python call, in a new process."""
    _, peak, output = run_python("-c", TIMED.format(verb=verb, call=call, after=after), cache=cache)
    return float(output.split()[0]), peak


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print Markdown, a row as soon as it is measured."""
    print()
    print("|", " | ".join(header), "|")
    print("|" + " --- |" * len(header), flush=True)
    for row in rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)
