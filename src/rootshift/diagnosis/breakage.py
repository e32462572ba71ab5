"""What `explain` takes from the monitor: signs of a broken target, and the worst of its slices."""

from dataclasses import replace

from rootshift import defaults
from rootshift.data.collection import Collection
from rootshift.data.slices import slices_of
from rootshift.diagnosis.observation import Observation
from rootshift.errors import RootshiftError
from rootshift.monitoring.check import BatchCheck, Reason
from rootshift.monitoring.faults import FaultFinder
from rootshift.monitoring.frames import Frames
from rootshift.monitoring.sampling import SampledBatch
from rootshift.monitoring.watch import Instruments, Watch

_IMAGES_A_SLICE = 100


def find_faults(
    source: Collection, target: Collection, observation: Observation
) -> tuple[Reason, ...]:
    """`source` and `target` are the whole collections."""
    reference, batch = (
        SampledBatch.of(whole, read.collection, Frames.of(read.collection.items, read.features))
        for whole, read in ((source, observation.source), (target, observation.target))
    )
    assert reference.frames
    return tuple(FaultFinder(reference.frames, reference.unreadable).inspect(batch).faults)


def choose_slice(
    source: Collection, target: Collection, by: str, instruments: Instruments
) -> tuple[Collection, tuple[BatchCheck, ...]]:
    """The slice that `by` names as COLUMN=VALUE. Or else the worst, and the checks of them all."""
    column, is_named, value = by.partition("=")
    slices, checks = slices_of(target, column), []
    if not is_named:
        watch = Watch.start(source, instruments)
        sampler = replace(watch.sampler, most=_IMAGES_A_SLICE)
        for name, part in slices.items():
            read = sampler.read(part.without_labels())
            check, _ = watch.check(part, read, max_loss=defaults.MAX_LOSS / 100)
            checks.append(replace(check, slice=name))
        checks.sort(key=lambda check: check.severity, reverse=True)
        readable = (check for check in checks if check.faults["unreadable"] <= 0.5)
        value = str(next(readable, checks[0]).slice)
    if not len(slices.get(value, ())):
        raise RootshiftError(f"{target.name}: has no image whose {column} is {value}")
    return slices[value], tuple(checks)
