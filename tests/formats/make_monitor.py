"""Save the fixture of a new monitor format: `python -m tests.formats.make_monitor`."""

from pathlib import Path

import numpy as np
from torch import nn

import rootshift
from rootshift.monitoring import history
from tests.formats.make import images


def check(reference, batch, folder):
    colours = nn.Sequential(nn.AdaptiveMaxPool2d(1), nn.Flatten())
    return rootshift.monitor(
        reference, batch, folder, backbone=rootshift.Backbone(colours, size=32)
    )


def later_batch():
    return images(30, seed=3)[0]


if __name__ == "__main__":
    folder = Path(__file__).parent / f"monitor-{history.FORMAT}"
    folder.mkdir()
    for batch in (images(30, seed=2)[0], np.zeros((12, 32, 32, 3), np.uint8)):
        check(images(45, seed=1), batch, folder)
    for name in (".rootshift-lock", "report.html"):
        (folder / name).unlink(missing_ok=True)
