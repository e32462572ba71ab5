"""The files of `monitor`. Each is a view of its history."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from rootshift.data.tabular.writing import write_table
from rootshift.monitoring.check import SEVERITY
from rootshift.monitoring.history import PICTURED_BATCHES, BatchRecord, History
from rootshift.monitoring.watch import Watch
from rootshift.report.pages import write_page
from rootshift.report.timeline import columns_of

_CLASSES_SHOWN = 7
_SLICES_SHOWN = 12
_OLDER_ALARMS_SHOWN = 200


def write_monitor(history: History, watch: Watch, folder: Path, *, max_loss: float) -> None:
    entries = history.entries()
    rows = [
        {"batch": e.number, "time": e.time, **e.check.row(), "explain": e.command} for e in entries
    ]
    write_table(folder / "history.csv", [*rows[0]], ([*map(_rounded, r.values())] for r in rows))
    latest = {entry.stream: entry for entry in entries}
    (folder / "metrics.prom").write_bytes(_metrics(entries, [*latest.values()]))

    alarms = [entry for entry in reversed(entries) if entry.check.status == "alarm"]
    by_slice = defaultdict(list)
    for entry in entries:
        by_slice[entry.check.slice].append(entry)
    by_slice.pop(None, None)
    slices = sorted(by_slice.values(), key=lambda some: some[-1].check.severity, reverse=True)
    columns, weights = columns_of(entries), Counter(watch.judge.usual_mix)
    for column in columns:
        weights |= Counter(column.class_mix)
    write_page(
        "monitor.html",
        folder / "report.html",
        reference=watch.reference,
        judge=watch.judge,
        max_loss=max_loss,
        now=history.with_pictures(max(latest.values(), key=lambda entry: entry.check.severity)),
        counts=Counter(entry.check.status for entry in entries),
        columns=columns,
        classes=[name for name, _ in weights.most_common(_CLASSES_SHOWN)],
        slices=slices[:_SLICES_SHOWN],
        slice_count=len(slices),
        alarms=[*map(history.with_pictures, alarms[:PICTURED_BATCHES])],
        older_alarms=alarms[PICTURED_BATCHES:][:_OLDER_ALARMS_SHOWN],
    )


def _rounded(cell: object) -> object:
    return round(cell, 4) + 0.0 if isinstance(cell, float) else cell


def _metrics(entries: Sequence[BatchRecord], latest: Sequence[BatchRecord]) -> bytes:
    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(name, meaning, ["slice", *labels], "rootshift", "monitor", registry=registry)

    status = gauge("status", "Of the latest batch: 0 is ok, 1 changed and 2 an alarm.")
    checked = gauge("checked_timestamp_seconds", "When it was first checked.")
    faults = gauge("fault_ratio", "The share of its images with each fault.", "fault")
    accuracy = gauge("accuracy_ratio", "Its accuracy, where that can be told.", "bound")
    loss = gauge("loss_ratio", "The accuracy that it lost, where that can be told.")
    for entry in latest:
        check, stream = entry.check, entry.stream.encode(errors="replace").decode()
        status.labels(stream).set(SEVERITY[check.status])
        checked.labels(stream).set(datetime.fromisoformat(entry.time).timestamp())
        for fault, share in check.faults.items():
            faults.labels(stream, fault).set(share)
        if (found := check.estimate) and found.reliable:
            bounds = {"low": found.low, "estimate": found.accuracy, "high": found.high}
            for bound, value in bounds.items():
                accuracy.labels(stream, bound).set(value)
        if check.loss is not None:
            loss.labels(stream).set(check.loss)
    # A gauge, since late labels can change a batch's status.
    batches = Gauge("batches", "By status.", ["status"], "rootshift", "monitor", registry=registry)
    counts = Counter(entry.check.status for entry in entries)
    for name in SEVERITY:
        batches.labels(name).set(counts[name])
    return generate_latest(registry)
