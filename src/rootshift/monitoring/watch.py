"""A reference, once it has been read, and the checking of batches against it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Self

import torch

from rootshift.adaptation.labelling.measurement import FEWEST_FOR_A_FIGURE, MeasuredAccuracy
from rootshift.adaptation.models.model import Model
from rootshift.aliases import Side
from rootshift.classifier.description import Classifier
from rootshift.data.classes import match_classes
from rootshift.data.collection import Collection
from rootshift.data.items import NO_SCALE
from rootshift.data.pixels.scale import PixelScale
from rootshift.encoders.backbones import short_name
from rootshift.encoders.encoder import Encoder
from rootshift.engine.engine import Engine
from rootshift.errors import RootshiftError
from rootshift.monitoring.accumulation import Rises
from rootshift.monitoring.census import Census
from rootshift.monitoring.check import BatchCheck
from rootshift.monitoring.frames import Frames
from rootshift.monitoring.history import SavedReference
from rootshift.monitoring.judge import BatchJudge
from rootshift.monitoring.object_reasons import with_objects_judged
from rootshift.monitoring.sampling import SampledBatch, Sampler
from rootshift.monitoring.watched import model_for, settle_usage

FEWEST_IMAGES = 20
_FEWEST_A_CLASS = 4


@dataclass(frozen=True)
class Instruments:
    """What reads the images. A monitor needs the same ones at every call."""

    engine: Engine
    encoder: Encoder
    watched: Model | Classifier | None
    side: Side
    sample: int


@dataclass(frozen=True)
class Watch:
    reference: SavedReference
    sampler: Sampler
    judge: BatchJudge
    census: Census | None  # If the reference has boxes or masks.

    @classmethod
    def start(cls, reference: Collection, instruments: Instruments) -> Self:
        watched, usage = instruments.watched, None
        if isinstance(watched, Classifier):
            usage, notes = settle_usage(watched, reference, instruments.engine)
            watched = model_for(watched, usage, instruments.engine)
            reference = reference.noting(*notes)
        reference = _with_usable_labels(reference, watched)
        classes = watched.classes if watched else reference.classes
        scale = watched.scales.get(instruments.side, NO_SCALE) if watched else NO_SCALE
        sampler = _sampler(instruments, watched, classes, scale)
        read = sampler.read(reference)
        if not read.frames or len({item.digest() for item in read.images.items}) < FEWEST_IMAGES:
            raise RootshiftError(
                f"{reference.name}: a reference needs at least {FEWEST_IMAGES} distinct images "
                "that can be read"
            )
        stand_in = (
            f"a linear classifier on {short_name(instruments.encoder.spec.architecture)} features"
        )
        census = _census(reference, replace(sampler, scale=read.images.scale), ())
        description = {
            "name": reference.name,
            "count": read.count,
            "unreadable": read.unreadable,
            "classes": classes,
            "model": (watched.name or "the model") if watched else stand_in if classes else None,
            "objects": census and census.names,
            "usage": usage,
            "scale": asdict(read.images.scale),
            "notes": read.images.notes,
        }
        spread = torch.randperm(read.frames.size, generator=torch.Generator().manual_seed(0))
        tensors = read.frames._asdict() | (census.tensors() if census else {})
        saved = SavedReference(description, tensors, read.examples(spread)[1])
        return cls.resume(saved, replace(instruments, watched=watched))

    @classmethod
    def resume(cls, saved: SavedReference, instruments: Instruments) -> Self:
        description, watched = saved.description, instruments.watched
        if isinstance(watched, Classifier):
            watched = model_for(watched, description["usage"], instruments.engine)
        classes, scale = tuple(description["classes"]), PixelScale.from_json(description["scale"])
        frames = Frames(*(saved.tensors[name] for name in Frames._fields))
        judge, objects = (
            BatchJudge(frames, description["unreadable"], classes),
            description["objects"],
        )
        census = Census.restore(objects, saved.tensors) if objects else None
        return cls(saved, _sampler(instruments, watched, classes, scale), judge, census)

    def check(
        self,
        batch: Collection,
        read: SampledBatch,
        earlier: Sequence[Rises] = (),
        *,
        max_loss: float,
        measured: MeasuredAccuracy | None = None,
    ) -> tuple[BatchCheck, Rises]:
        """Judge the sample that was `read`, and then the batch's boxes or masks."""
        check, rises = self.judge.judge(read, earlier, max_loss=max_loss, measured=measured)
        census = self.census if check.faults["unreadable"] < 0.5 else None
        if census and (found := _census(batch, self.sampler, census.names)):
            check = with_objects_judged(check, census, found, max_loss=max_loss)
        return check, rises

    def measure(self, batch: Collection) -> MeasuredAccuracy | None:
        """On the items that have a label, if they are enough. One of no known class is an error."""
        labelled = batch.select(row for row, label in enumerate(batch.labels) if label)
        frames = self.sampler.read(labelled).frames if len(labelled) else None
        if not (frames and self.judge.harm) or frames.size < FEWEST_FOR_A_FIGURE:
            return None
        return MeasuredAccuracy.of(self.judge.harm.answers(frames).tolist(), frames.labels.tolist())


def _census(collection: Collection, sampler: Sampler, known: tuple[str, ...]) -> Census | None:
    scenes = (collection.whole_images or collection).sample(sampler.most, seed=0)
    return Census.take(scenes, sampler, known) if scenes.annotations else None


def _sampler(
    instruments: Instruments, model: Model | None, classes: Sequence[str], scale: PixelScale
) -> Sampler:
    engine, encoder = instruments.engine, instruments.encoder
    return Sampler(engine, encoder, model, instruments.side, (*classes,), instruments.sample, scale)


def _with_usable_labels(reference: Collection, model: Model | None) -> Collection:
    classes, obstacle = reference.classes, reference.ambiguity
    if not reference.is_labelled or len(classes) < 2:
        reference = reference.without_labels()
    elif model:
        match = match_classes(classes, model.classes)
        if match.known_as:
            return reference.noting(*match.notes(reference.name, "the model"))
        obstacle = "none of its classes is one of the model's"
    elif len(reference) < _FEWEST_A_CLASS * len(classes):
        obstacle = f"it has under {_FEWEST_A_CLASS} images a class"
    if not obstacle:
        return reference
    return reference.without_labels().noting(
        f"{reference.name} is read without labels: {obstacle}."
    )
