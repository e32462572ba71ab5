import numpy as np
import pytest
import torch

import rootshift
from rootshift import Engine
from rootshift.data.preprocessing import Preprocessing
from rootshift.encoders.backbones import build_encoder
from rootshift.encoders.descriptors import GradientHistograms, Textures
from rootshift.encoders.encoder import Concatenation
from tests.support import scene

HISTOGRAMS = GradientHistograms(Preprocessing())


def as_batch(grey):
    return torch.as_tensor(grey).float()[None, None, ..., None].expand(-1, -1, -1, -1, 3)


@pytest.fixture(scope="module")
def textures(weights):
    return Textures(
        Preprocessing(), build_encoder(rootshift.Backbone("test_resnet", weights), size=112)
    )


@pytest.mark.parametrize("bin_", range(GradientHistograms.BINS))
def test_stripes_fill_the_bin_of_their_orientation(bin_):
    angle, (down, across) = np.pi * bin_ / HISTOGRAMS.BINS, np.mgrid[:224, :224]
    stripes = 128 + 100 * np.sin((across * np.cos(angle) + down * np.sin(angle)) / 8)
    found = HISTOGRAMS(as_batch(stripes)).view(HISTOGRAMS.BINS, -1)
    assert (found.argmax(dim=0) == bin_).all()


def test_polarity_and_exposure_do_not_show(textures):
    grey = np.array(scene(np.random.default_rng(0), "red", (224, 224)).convert("L"))
    for descriptor, changed in ((HISTOGRAMS, 255 - grey), (textures, 0.8 * grey + 40)):
        first, second = (descriptor(as_batch(image)) for image in (grey, changed))
        assert torch.cosine_similarity(first, second).item() > 0.999
        assert descriptor(as_batch(0 * grey)).isfinite().all()


@pytest.mark.usefixtures("cache_folder")
def test_a_concatenation_shares_the_cache_entries_of_its_parts(source, textures, monkeypatch):
    items, parts = rootshift.open_collection(source), {"a": textures, "b": HISTOGRAMS}
    together = (
        Engine().read(items, Concatenation(parts, [p.width for p in parts.values()])).features
    )
    monkeypatch.setattr("rootshift.engine.batch_runner.BatchRunner.__call__", None)
    alone = [Engine().read(items, part).features for part in parts.values()]
    assert together.equal(torch.cat(alone, dim=1))
