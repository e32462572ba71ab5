"""Checking a batch, or each of its slices, and entering the result in the history."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from rootshift.adaptation.labelling.measurement import FEWEST_FOR_A_FIGURE, MeasuredAccuracy
from rootshift.cache import cache_key
from rootshift.data.collection import Collection
from rootshift.data.slices import is_date
from rootshift.monitoring.check import BatchCheck, Monitoring
from rootshift.monitoring.history import BatchRecord, History
from rootshift.monitoring.watch import Watch


def record_batches(
    batches: Sequence[tuple[str | None, Collection]],
    watch: Watch,
    history: History,
    *,
    max_loss: float,
    command_for: Callable[[str | None], str],
) -> Monitoring:
    """Each batch comes with its slice's value, and with no labels but those given to measure it."""
    checks, skipped, notes = [], [], list[str]()
    for value, batch in batches:
        read = watch.sampler.read(batch.without_labels())
        digest, measured = cache_key(read.digest(), value), watch.measure(batch)
        skipped += [*read.images.skipped, *batch.skipped_boxes]
        notes += read.images.notes
        if batch.classes and not measured:
            notes.append(f"{batch.name} has under {FEWEST_FOR_A_FIGURE} labels, so none is used.")
        if seen := history.find(digest):
            notes.append(f"{batch.name} was seen before, as batch {seen.number}. It counts once.")
            measured = measured or _measured_in(seen.check)
        # Days follow each other, where cameras or sites each go their own way.
        stream = "" if value is None or is_date(value) else value
        number = seen.number if seen else history.next_number()
        earlier = [entry.rises for entry in history.before(number, stream)]
        check, rises = watch.check(batch, read, earlier, max_loss=max_loss, measured=measured)
        check = replace(check, slice=value, name=seen.check.name if seen else check.name)
        time = seen.time if seen else datetime.now(UTC).isoformat(timespec="seconds")
        history.record(digest, BatchRecord(number, time, stream, check, rises, command_for(value)))
        checks.append(check)
    checks.sort(key=lambda check: check.severity, reverse=True)
    return Monitoring(
        *(checks[0].status, checks[0].reasons, checks[0].estimate, tuple(checks)),
        model=watch.reference.description["model"],
        reference_accuracy=watch.judge.harm.accuracy if watch.judge.harm else None,
        skipped=tuple(skipped),
        notes=tuple(dict.fromkeys(notes)),
    )


def _measured_in(check: BatchCheck) -> MeasuredAccuracy | None:
    if not (check.labelled and (found := check.estimate)):
        return None
    return MeasuredAccuracy(found.accuracy, found.low, found.high, check.labelled)
