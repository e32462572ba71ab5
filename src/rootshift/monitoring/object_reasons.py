"""What a change in a batch's boxes or masks means for its status."""

from dataclasses import replace

from rootshift.monitoring.census import Census
from rootshift.monitoring.check import SEVERITY, BatchCheck, Reason, Status
from rootshift.monitoring.object_changes import ObjectChange, compare_objects

_ALPHA = 0.004
_MOST_MISSING = 0.5  # Of a class's objects.
_CLASSES_NAMED = 5
_CAUSES = {
    "count": "what the images show, or a detector that now finds other things",
    "size": "another distance, zoom or crop",
    "shape": "another angle, or stretched images",
    "position": "a camera that has moved",
    "look": "other light, focus or objects",
}


def with_objects_judged(
    check: BatchCheck, reference: Census, batch: Census, *, max_loss: float
) -> BatchCheck:
    changed = [c for c in compare_objects(reference, batch, alpha=_ALPHA) if c.findings]
    if not changed:
        return check
    changed.sort(key=lambda change: not _is_harm(change, max_loss))
    status: Status = "alarm" if _is_harm(changed[0], max_loss) else "changed"
    reasons = [*map(_reason, changed[:_CLASSES_NAMED])]
    is_worse = SEVERITY[status] > SEVERITY[check.status]
    return replace(
        check,
        status=status if is_worse else check.status,
        reasons=(*reasons, *check.reasons) if is_worse else (*check.reasons, *reasons),
    )


def _is_harm(change: ObjectChange, max_loss: float) -> bool:
    is_counted = any(finding.aspect == "count" for finding in change.findings)
    before, after = change.count
    return (is_counted and after < (1 - _MOST_MISSING) * before) or change.loss > max_loss


def _reason(change: ObjectChange) -> Reason:
    cause = f"The likely cause is {_CAUSES[change.findings[0].aspect]}."
    pictures = tuple(pair.target for pair in change.pairs)
    return Reason("objects", f"{change}.", cause, change.examples, pictures)
