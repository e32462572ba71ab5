"""Signs that a batch is broken or far from the reference, each judged by what is usual there."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rootshift.monitoring.accumulation import Excess, Rise, Rises, UsualRate, find_excess
from rootshift.monitoring.check import FAULTS, Fault, Reason
from rootshift.monitoring.frames import Frames
from rootshift.monitoring.looks import LOOKS
from rootshift.monitoring.sampling import SampledBatch

# The share of a batch's images that may have each sign, beyond the reference's share.
_LIMITS: dict[str, float] = {"remote": 0.5} | dict.fromkeys(map(str, FAULTS), 0.1)
_WORDS = {
    "blank": ("are blank", "a camera that is dead or covered, or a light that is off"),
    "frozen": ("repeat one frame", "a frozen feed, or one file copied many times"),
    "foreign": ("are like nothing in the reference", "images from another source, or a new class"),
    "unreadable": ("cannot be read", "files that were cut short or lost on their way"),
}
_CONTRAST = [*LOOKS].index("contrast")
# In grey levels. An image is always blank under the first, and never over the last. Past the
# middle one, it is blank only if the backbone cannot make it out either.
_BLANK_CONTRAST = 2.0, 4.0, 12.0
_BLANK_SHARE = 0.3  # Of the contrast of the reference's flatter images.
_TWIN_DISTANCE, _TWIN_SHARE = 2.0, 0.12  # In grey levels, and as a share of the image's deviation.
_FEWEST_FROZEN, _FROZEN_SHARE = 3, 0.05
_NEIGHBOURS = 3
_SAME_SCENE = 0.97  # Such a neighbour in the reference says nothing of how far new images lie.
_FOREIGN_BELOW, _REMOTE_BELOW, _UNCHANGED_ABOVE = 0.55, 0.7, 0.85


class Signs(NamedTuple):
    shares: dict[Fault, float]
    rises: Rises
    faults: list[Reason]  # Those that raise an alarm.
    is_remote: bool  # Most images are so far from the reference that nothing can be told of them.
    closeness: Tensor  # [items], where 1 is as close as the reference's own images lie


class FaultFinder:
    def __init__(self, reference: Frames, unreadable: float) -> None:
        """`unreadable` is the share of the reference's files that could not be read."""
        flatter = float(reference.looks[:, _CONTRAST].quantile(0.1))
        least, *most = _BLANK_CONTRAST
        self._flat, self._faint = (min(max(_BLANK_SHARE * flatter, least), m) for m in most)
        self._features = reference.features
        similarities = reference.features @ reference.features.T
        median = float(similarities.median())
        own = _nearest(similarities.masked_fill(similarities > max(_SAME_SCENE, median), median))
        self._usual_similarity = own.median().clamp(min=0.01)
        usual = _shares(self._flags(reference, own / self._usual_similarity), unreadable)
        self._usual = {sign: UsualRate(share, reference.size) for sign, share in usual.items()}

    def inspect(self, batch: SampledBatch, earlier: Sequence[Rises] = ()) -> Signs:
        frames, closeness, flags = batch.frames, torch.zeros(0), {}
        if frames:
            closeness = _nearest(frames.features @ self._features.T) / self._usual_similarity
            flags = self._flags(frames, closeness)
        shares = _shares(flags, batch.unreadable)
        weights = dict.fromkeys(flags, len(closeness)) | {"unreadable": batch.count}
        rises = {s: Rise(shares[s] - self._usual[s].rate, weight) for s, weight in weights.items()}
        raised = {s: find_excess(s, [rises, *earlier], self._usual[s], _LIMITS[s]) for s in rises}
        if not frames:
            raised["unreadable"] = Excess(1, 1)
        faults = [
            self._reason(fault, excess, batch, flags.get(fault))
            for fault in FAULTS
            if (excess := raised.get(fault))
        ]
        of_faults = {fault: shares.get(fault, 0.0) for fault in FAULTS}
        return Signs(of_faults, rises, faults, bool(raised.get("remote")), closeness)

    def _flags(self, frames: Frames, closeness: Tensor) -> dict[str, Tensor]:
        contrast, is_remote = frames.looks[:, _CONTRAST], closeness < _REMOTE_BELOW
        blank = (contrast < self._flat) | ((contrast < self._faint) & is_remote)
        is_far = (closeness < _FOREIGN_BELOW) & ~blank
        # Where the rest have changed too, the furthest are only the tail of that change.
        stands_out = closeness[~is_far & ~blank].median() > _UNCHANGED_ABOVE
        return {
            "blank": blank,
            "frozen": _has_many_twins(frames.thumbnails.float()) & ~blank,
            "foreign": is_far & stands_out,
            "remote": is_remote & ~blank,
        }

    def _reason(
        self, fault: Fault, excess: Excess, batch: SampledBatch, flags: Tensor | None
    ) -> Reason:
        (words, cause), usual = _WORDS[fault], self._usual[fault].rate
        share = batch.unreadable if flags is None else float(flags.float().mean())
        finding = f"{share:.0%} of the images {words}, against {usual:.0%} in the reference."
        if excess.batches > 1:
            finding += f" This has gone on for {excess.batches} batches."
        shown = batch.skipped_examples() if flags is None else batch.examples(flags.nonzero()[:, 0])
        return Reason(fault, finding, f"The likely cause is {cause}.", *shown)


def _shares(flags: dict[str, Tensor], unreadable: float) -> dict[str, float]:
    return {sign: float(f.float().mean()) for sign, f in flags.items()} | {"unreadable": unreadable}


def _nearest(similarities: Tensor) -> Tensor:
    return similarities.topk(min(_NEIGHBOURS, similarities.shape[1]), dim=1).values.mean(dim=1)


def _has_many_twins(thumbnails: Tensor) -> Tensor:
    centred = thumbnails - thumbnails.mean(dim=0)  # Or the distances lose their precision.
    distances = torch.cdist(centred, centred) / thumbnails.shape[1] ** 0.5
    limits = (_TWIN_SHARE * thumbnails.std(dim=1, keepdim=True)).clamp(max=_TWIN_DISTANCE)
    return (distances <= limits).sum(dim=1) >= max(_FEWEST_FROZEN, _FROZEN_SHARE * len(thumbnails))
