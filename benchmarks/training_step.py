"""A training step of `network` beside a plain float32 CDAN loop: same network, same batch."""

from functools import partial

import timm
import torch

import rootshift
from benchmarks import tasks
from benchmarks.common import argument_parser, print_table, seconds
from benchmarks.peers import plain_cdan_step
from rootshift.adaptation.problem import Problem
from rootshift.adaptation.training.network import network_trainer
from rootshift.encoders.backbones import SHORT_NAMES, build_encoder
from rootshift.encoders.runtime import Runtime
from rootshift.learning.loop import train


def seconds_a_step(step, steps):
    def run():
        return float([step() for _ in range(steps)][-1].detach())  # Waits for the device.

    run()
    return seconds(run, repeats=2) / steps


def compare(data, backbone, batch, runtime):
    task = tasks.office(data)
    sides = (side.select(range(0, len(side), 12)) for side in (task.source, task.target))
    problem = Problem.read(
        *sides, build_encoder(backbone), rootshift.Engine(str(runtime.device)), seed=0
    )
    training = rootshift.Training(preset="paper", batch_size=batch)
    trainer = network_trainer(problem, training, teacher=None).trainer
    steps = 1 if runtime.is_cpu else 15
    numbers = range(steps)
    scheduler = torch.optim.lr_scheduler.ConstantLR(trainer.optimiser)
    run = partial(train, trainer.loss_at, scheduler, numbers, title="Training")
    run()
    ours = seconds(run, repeats=2) / steps  # The loop's last check waits for the device.
    generator = torch.Generator()
    drawing = seconds_a_step(lambda: trainer.batches.draw(batch, generator).inputs.sum(), steps)

    options = {"img_size": 224} if "dinov2" in backbone else {}
    network = timm.create_model(SHORT_NAMES[backbone], num_classes=0, **options)
    step = plain_cdan_step(
        network, network.num_features, problem.class_count, batch, runtime.device
    )
    plain = seconds_a_step(step, steps)
    times = (f"{1000 * time:.0f}" for time in (ours, plain))
    return backbone, 2 * batch, *times, f"{plain / ours:.1f}x", f"{drawing / ours:.0%}"


def rows(data, runtime):
    batch = 8 if runtime.is_cpu else 32
    return (compare(data, backbone, batch, runtime) for backbone in ("resnet50", "dinov2-small"))


HEADER = ("Network", "Images", "rootshift, ms", "Plain loop, ms", "Ratio", "Drawing the batch")

if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    print_table(HEADER, rows(args.data, Runtime.choose(args.device)))
