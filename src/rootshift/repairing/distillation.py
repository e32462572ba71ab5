"""Training a student on the source's labels, a teacher's of the target, and its features."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.utils.flop_counter import FlopCounterMode

from rootshift.adaptation.training.augmentation import augment
from rootshift.cache import cache_key
from rootshift.encoders.encoder import weights_digest
from rootshift.encoders.runtime import Runtime
from rootshift.isolation import reseed, seeded
from rootshift.learning.resumable import CheckpointStore, step_seed, train_resumably, warm_cosine
from rootshift.repairing.student import BATCH, Course, Examples, Student

_SOURCE_SHARE = 1 / 3
_SPARED = 0.3
_SMOOTHING = 0.1
_HINT_WEIGHT = 4.0  # Labels alone are soon learned by heart. Features say more about each image.
# Transformers lose their pretrained features at the rates that suit batch norm.
_RATE_WITH_BATCH_NORM, _RATE_WITHOUT = 1e-3, 1e-4
_OPERATIONS = 8e12  # Of the forward passes on a CPU. It gives a small network more steps.
_FEWEST_STEPS, _MOST_STEPS = 250, 600
_STEPS_ON_ACCELERATOR = 2000
_TESTED_AT = 0.8  # Of the run. The learning rate has fallen to a tenth by then.


def with_defaults(course: Course, runtime: Runtime) -> Course:
    has_batch_norm = any(isinstance(layer, nn.BatchNorm2d) for layer in course.original.modules())
    rate = course.learning_rate or (_RATE_WITH_BATCH_NORM if has_batch_norm else _RATE_WITHOUT)
    steps = course.steps or (_steps_on_cpu(course) if runtime.is_cpu else _STEPS_ON_ACCELERATOR)
    return replace(course, steps=steps, learning_rate=rate)


def train_student(
    course: Course, runtime: Runtime, store: CheckpointStore, rank: int = 0, workers: int = 1
) -> Student:
    """`course` comes from `with_defaults`. Several workers must be in one process group."""
    assert course.steps and course.learning_rate
    student, device, steps = Student(course), runtime.device, course.steps
    runtime = _fastest_precision(student, runtime)
    key = _key(course, student, runtime, workers)
    student.to(device).train().requires_grad_()
    shared: Any = student
    if workers > 1:
        shared = DistributedDataParallel(student, static_graph=True)  # It allows unused weights.
    sides = [Examples(*(t.to(device) for t in s)) for s in (course.source, course.target) if s]
    from_source = round(_SOURCE_SHARE * BATCH / workers) if course.source else 0
    counts = [from_source, BATCH // workers - from_source][-len(sides) :]
    tested_at = int(_TESTED_AT * steps)

    def loss_at(step: int) -> Tensor:
        if step == tested_at and course.held_out:
            logits = student.eval().learner.logits(course.target.pixels[: course.held_out])
            student.train().held_out_answers.copy_(logits.argmax(dim=1))
        generator = reseed(step_seed(course.seed, step, rank), device)
        firsts = [0, course.held_out * (step < tested_at)][-len(sides) :]
        drawn = [
            torch.randint(first, len(side.pixels), (count,), generator=generator)
            for side, first, count in zip(sides, firsts, counts, strict=True)
        ]
        parts = ([part[rows] for part in side] for side, rows in zip(sides, drawn, strict=True))
        pixels, beliefs, hints = map(torch.cat, zip(*parts, strict=True))
        varied = augment(pixels[:, None], generator, spared=_SPARED)[:, 0].contiguous()
        with runtime.autocast():
            logits, guessed = shared(varied)
        smoothed = beliefs.lerp(beliefs.mean(dim=1, keepdim=True), _SMOOTHING)
        likeness = F.cosine_similarity(guessed.float(), hints).mean()
        return F.cross_entropy(logits, smoothed) + _HINT_WEIGHT * (1 - likeness)

    optimiser = torch.optim.AdamW(student.parameters(), course.learning_rate, fused=True)
    title = None if rank else "Retraining"
    with seeded(course.seed, device):
        train_resumably(
            student, loss_at, optimiser, warm_cosine, steps=steps, store=store, key=key, title=title
        )
    return student.eval().requires_grad_(False)


def _steps_on_cpu(course: Course) -> int:
    with FlopCounterMode(display=False) as counter:
        course.original.logits(course.target.pixels[:1])
    affordable = _OPERATIONS / (BATCH * counter.get_total_flops())
    return int(max(min(affordable, _MOST_STEPS), _FEWEST_STEPS))


def _fastest_precision(student: Student, runtime: Runtime) -> Runtime:
    """On a CPU, the gradient of a depthwise convolution is several times slower in bfloat16."""
    is_depthwise = any(isinstance(m, nn.Conv2d) and m.groups > 1 for m in student.modules())
    return Runtime(runtime.device) if runtime.is_cpu and is_depthwise else runtime


def _key(course: Course, student: Student, runtime: Runtime, workers: int) -> str:
    tensors = *(course.source or ()), *course.target
    data = nn.ParameterList(nn.Parameter(tensor, requires_grad=False) for tensor in tensors)
    # Two networks can hold the same weights and compute different things with them.
    probe = course.original.logits(course.target.pixels[:1]).round(decimals=2).tolist()
    settings = course.steps, course.learning_rate, course.seed, runtime.dtype, workers
    return cache_key(weights_digest(student), weights_digest(data), probe, settings)
