"""What to do about a cause."""

from dataclasses import dataclass

from rootshift.defaults import SIZE
from rootshift.diagnosis.causes.costs import Cost
from rootshift.diagnosis.causes.records import Cause

HARMLESS = 0.02  # accuracy
CAPTURE = {
    "brightness": "Match the lighting and lock the camera's exposure on both sides.",
    "contrast": "Match the camera's tone curve, and check the lens for haze or glare.",
    "saturation": "Use one colour profile, and check for a conversion to greyscale.",
    "color_cast": "Set the white balance from a grey card, under the same kind of light.",
    "channel_order": "Fix the code that reads or writes the images: OpenCV uses BGR, Pillow RGB.",
    "blur": "Check focus, shutter speed and any step that shrinks and enlarges the images.",
    "noise": "Match the light level and the sensor's gain (ISO) on both sides.",
    "compression": "Save both sides at the same JPEG quality, 85 or more, and only once.",
    "background": "Photograph some training images in the target's setting, or crop to the object.",
    "object_size": "Match the camera's distance or zoom, or crop to the object on both sides.",
    "overlay": "Take the images from before the mark is added, or hide that area on both sides.",
    "class_mix": "Judge the model class by class, and label more of what the target often shows.",
}
# Adapting is no remedy for these: fix a pipeline bug, and reweight for a class mix.
NOT_FOR_ADAPTING = ("channel_order", "class_mix")
SNIPPET = """\
import torch
from torchvision.transforms import v2

# For training images, before they are normalised.
augment = v2.Compose([
    v2.ToImage(),
    v2.Resize((224, 224)),
    {augmentation},{resizing}
    v2.ToDtype(torch.float32, scale=True),
])
"""


@dataclass(frozen=True)
class Advice:
    capture: str  # a change to how the images are made
    snippet: str | None  # Python that defines `augment`, a torchvision transform
    adapt: bool  # whether `rootshift adapt` is worth running for this cause
    is_harmless: bool  # the cost was measured, and is surely under two points


def advise(cause: Cause, cost: Cost | None = None, size: tuple[int, int] | None = None) -> Advice:
    """`size` is the width and height of the classifier's input."""
    simulation = cause.simulation
    augmentation = simulation.augmentation() if simulation and simulation.side == "source" else None
    is_harmless = cost is not None and cost.high < HARMLESS
    if cost and cost.low <= 0:  # Nothing shows that the classifier needs to learn this.
        augmentation = None
    resizing = f"\n    v2.Resize({size[::-1]})," if size and size != (SIZE, SIZE) else ""
    snippet = augmentation and SNIPPET.format(augmentation=augmentation, resizing=resizing)
    return Advice(
        capture=CAPTURE[cause.name],
        snippet=snippet,
        adapt=not is_harmless and cause.name not in NOT_FOR_ADAPTING,
        is_harmless=is_harmless,
    )
