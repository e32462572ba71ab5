"""Measure the ranges of DINOv2-small's activations, and write the file that int8 needs.

No image of the field set is used, so that it can judge the result.
"""

from importlib.resources import files

import numpy as np
import safetensors.torch
import torch
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

import rootshift
from benchmarks import tasks
from benchmarks.common import OFFICE_DOMAINS, argument_parser
from rootshift.data.preprocessing import Preprocessing
from rootshift.encoders.backbones import build_encoder
from rootshift.encoders.quantisation import CALIBRATION_FILE, LAYERS, LEVELS
from rootshift.encoders.weights import signature

A_SET = 12
MARGIN = 1.15  # Other images reach further than these.
LOWEST_GELU = -0.17
CHANGES = (
    lambda image, random: ImageOps.grayscale(image).convert("RGB"),
    lambda image, random: image.filter(ImageFilter.GaussianBlur(random.uniform(1, 6))),
    lambda image, random: ImageEnhance.Brightness(image).enhance(random.choice([0.1, 0.4, 2.5])),
    lambda image, random: ImageOps.invert(image),
    lambda image, random: image.crop((80, 80, 130, 130)).resize(image.size),
    lambda image, random: Image.fromarray(random.normal(image, 30).clip(0, 255).astype(np.uint8)),
)


def pixels(data):
    """Half of the images are changed."""
    folders = [f"office31/{domain}" for domain in OFFICE_DOMAINS]
    folders += ["streets/day/images", "streets/day", "streets/dusk", "boxes/pbc", "shapes/scans"]
    sets = [*(rootshift.open_collection(data / f) for f in folders), tasks.digits(data).queries]
    random, images = np.random.default_rng(0), []
    for collection in sets:
        for number, item in enumerate(collection.sample(A_SET, seed=0).items):
            image = Image.fromarray(item.views(Preprocessing())[0])
            images.append(CHANGES[number // 2](image, random) if number % 2 else image)
    images += [Image.new("RGB", (224, 224), colour) for colour in ("black", "white", "red")]
    return torch.from_numpy(np.stack(images))


def by_channel(inputs, weight):
    """Steps midway between even activations and even weights, as in SmoothQuant."""
    mean = inputs.mean(dim=0)
    low, high = (mean + MARGIN * (end - mean) for end in inputs.aminmax(dim=0))
    span = (high - low).clamp(min=1e-3)
    even = (span / (weight / weight.norm(dim=1, keepdim=True)).norm(dim=0)).sqrt()
    step = torch.maximum(even * (span / even).quantile(0.9), span) / LEVELS
    return torch.stack([(low + high - LEVELS * step) / 2, step, mean])


def after_gelu(inputs, weight):
    """One range for all channels: the one that changes the output least."""

    def grid(high):
        step = (high - LOWEST_GELU) / LEVELS
        return step * round(LOWEST_GELU / step), step

    def error(low, step):
        rounded = (inputs - low).div_(step).round_().clamp_(0, LEVELS).mul_(step).add_(low)
        return float(rounded.sub_(inputs).square_().mean(dim=0) @ weight.square().sum(dim=0))

    grids = (grid(share * float(inputs.max())) for share in np.geomspace(0.25, 1, 9).tolist())
    low, step = min(grids, key=lambda found: error(*found))
    mean = inputs.mean(dim=0)
    return torch.stack([torch.full_like(mean, low), torch.full_like(mean, step), mean])


@torch.no_grad()
def calibrate(data):
    encoder = build_encoder("dinov2-small")
    blocks = encoder.network.blocks[:-1]
    saved = {"signature": torch.tensor(signature(blocks))}
    for number, block in enumerate(blocks[1:], start=1):
        for name in LAYERS:

            def measure(layer, inputs, key=f"{number}.{name}"):
                fit = after_gelu if key.endswith("fc2") else by_channel
                saved[key] = fit(inputs[0][:, 1:].flatten(0, 1), layer.weight)

            block.get_submodule(name).register_forward_pre_hook(measure)
    encoder(pixels(data)[:, None])
    return saved


if __name__ == "__main__":
    ranges = calibrate(argument_parser(__doc__).parse_args().data)
    safetensors.torch.save_file(ranges, str(files("rootshift.encoders") / CALIBRATION_FILE))
