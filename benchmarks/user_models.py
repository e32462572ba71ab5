"""Classifiers such as a user would have: pretrained, then fine-tuned on one source.

They are trained with timm and torchvision alone, and kept as files between runs.
"""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import safetensors.torch
import timm
import torch
from filelock import FileLock
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch.nn import functional as F
from torchvision.transforms import v2

from benchmarks import field_cases as cases
from rootshift.data.preprocessing import Preprocessing
from rootshift.encoders.runtime import Runtime

ARCHITECTURES = {"resnet18": "tv_in1k", "mobilenetv3_small_100": "lamb_in1k"}
FOLDER = Path(tempfile.gettempdir()) / "rootshift-user-models"
SIZE, STEPS, BATCH = 96, 150, 32
HELD_OUT = {"source": 0.2, "target": 0.3}

normalise = v2.Compose(
    [
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD),
    ]
)


@cache
def split(data, name, side, role):
    """The part of a collection to learn from, and the part that only scores."""
    whole = cases.domain(data, name, side)
    labels, is_held_out = whole.class_indices(), np.zeros(len(whole), bool)
    random = np.random.default_rng(0)
    for label in np.unique(labels):
        rows = random.permutation(np.flatnonzero(labels == label))
        is_held_out[rows[: int(HELD_OUT[role] * len(rows))]] = True
    return whole.select(np.flatnonzero(~is_held_out)), whole.select(np.flatnonzero(is_held_out))


def images_of(collection):
    """`[images, 3, SIZE, SIZE]` in 0..255."""
    pixels = np.concatenate([item.views(Preprocessing(SIZE)) for item in collection.items])
    return torch.from_numpy(pixels).permute(0, 3, 1, 2)


def labels_of(collection, source):
    """Indices among the source's classes. A small class may have no image in a held-out part."""
    return np.array([source.classes.index(label) for label in collection.labels])


def weights_file(data, name, side, architecture, device):
    file = FOLDER / f"{name}-{side}-{architecture}.safetensors"
    FOLDER.mkdir(exist_ok=True)
    with FileLock(f"{file}.lock"):  # Two tasks with one source may run at once.
        if not file.exists():
            source = split(data, name, side, "source")[0]
            save(trained(source, architecture, Runtime.choose(device)), file)
    return file


def save(network, file):
    weights = {key: tensor.contiguous() for key, tensor in network.state_dict().items()}
    safetensors.torch.save_file(weights, file)


def load(file, architecture, classes):
    network = timm.create_model(architecture, num_classes=classes)
    network.load_state_dict(safetensors.torch.load_file(file))
    return network.eval()


@torch.no_grad()
def accuracy(network, images, labels):
    batches = images.to(next(network.parameters()).device).split(64)
    guesses = torch.cat([network(normalise(batch)).argmax(dim=1).cpu() for batch in batches])
    return 100 * float((guesses == torch.as_tensor(labels)).float().mean())


def trained(source, architecture, runtime):
    device = runtime.device
    torch.manual_seed(0)
    name = f"{architecture}.{ARCHITECTURES[architecture]}"
    network = timm.create_model(name, pretrained=True, num_classes=len(source.classes))
    network.to(device, memory_format=torch.channels_last)
    images, labels = images_of(source), torch.from_numpy(source.class_indices())
    crop = v2.RandomResizedCrop(SIZE, scale=(0.7, 1))
    optimiser = torch.optim.AdamW(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-3, total_steps=STEPS)
    for _ in range(STEPS):
        rows = torch.randint(len(images), (BATCH,))
        batch = normalise(torch.stack([crop(image) for image in images[rows]]))
        with (runtime if architecture == "resnet18" else Runtime(device)).autocast():
            logits = network(batch.to(device, memory_format=torch.channels_last))
        F.cross_entropy(logits.float(), labels[rows].to(device)).backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    return network.cpu()
