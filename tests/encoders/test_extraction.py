import os
import shutil
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import rootshift
from rootshift.cache import Cache, cache_key
from rootshift.data.items import ImageFile
from rootshift.encoders.backbones import build_encoder
from tests.support import run, tiny_backbone, tiny_network

pytestmark = pytest.mark.usefixtures("cache_folder")


def features(folder, backbone=None):
    return rootshift.features(folder, backbone=backbone or tiny_backbone()).values


def test_features_match_a_naive_loop(source):
    mean, std = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
    images = np.stack([Image.open(file) for file in sorted(source.rglob("*.png"))])
    inputs = torch.tensor((images / 255 - mean) / std).float().permute(0, 3, 1, 2)
    np.testing.assert_allclose(features(source), tiny_network().eval()(inputs).detach(), atol=1e-5)


def test_a_warm_cache_decodes_nothing(source):
    first = features(source)
    with mock.patch.object(ImageFile, "picture", side_effect=AssertionError):
        assert np.array_equal(features(source), first)


def test_no_stale_hit_after_an_edit_or_with_other_weights(tmp_path):
    file = tmp_path / "a.bmp"
    Image.new("RGB", (8, 8), "red").save(file)
    red, times = features(file), file.stat()
    Image.new("RGB", (8, 8), "blue").save(file)
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    blue = features(file)
    assert not np.allclose(red, blue)
    assert not np.allclose(blue, features(file, rootshift.Backbone(tiny_network(seed=1), size=64)))


def test_modules_with_the_same_weights_and_layers_do_not_share_entries(source):
    class Scaled(nn.Module):
        def __init__(self, factor):
            super().__init__()
            self.network, self.factor = tiny_network(), factor

        def forward(self, images):
            return self.factor * self.network(images)

    once, twice = (features(source, rootshift.Backbone(Scaled(f), size=64)) for f in (1, 2))
    np.testing.assert_allclose(twice, 2 * once, atol=1e-6)


def test_damaged_entries_are_computed_again(source, cache_folder):
    first = features(source)
    emptied, cut, flipped, *_ = cache_folder.glob("*/*")
    emptied.write_bytes(b"")
    cut.write_bytes(cut.read_bytes()[:100])
    content = bytearray(flipped.read_bytes())
    content[-10] ^= 0x40  # Among the values, before the checksum.
    flipped.write_bytes(content)
    np.testing.assert_allclose(features(source), first, atol=1e-6)


def test_an_unwritable_cache_costs_only_a_warning(source, cache_folder, caplog):
    cache_folder.write_text("a file in the folder's place")
    assert len(features(source)) == 42
    assert caplog.text.count("without the cache") == 1


def test_the_cache_keeps_to_its_cap_and_clears_only_its_own(cache_folder, monkeypatch):
    monkeypatch.setenv("ROOTSHIFT_CACHE_GB", "0.00005")
    cache = Cache()
    for number in range(20):
        cache.put(cache_key(number), np.zeros(1000))
        assert cache.get(cache_key(0)) is not None
    assert cache.get(cache_key(1)) is None
    (cache_folder / "notes.txt").write_text("mine")
    assert 30_000 < run("cache", "--json").json["size_bytes"] <= 50_000
    assert run("cache", "--clear", "--json").json["entries"] == 0
    assert (cache_folder / "notes.txt").read_text() == "mine"


def test_broken_files_are_skipped_until_they_are_the_most(source, tmp_path):
    folder = shutil.copytree(source / "red", tmp_path / "red")
    encoder, files = build_encoder(tiny_backbone()), sorted(folder.iterdir())
    files[3].write_bytes(b"")
    domain = rootshift.Engine().read(rootshift.open_collection(folder), encoder)
    assert [(s.path, s.reason) for s in domain.collection.skipped] == [("03.png", "empty file")]
    expected = np.delete(features(source / "red"), 3, axis=0)
    np.testing.assert_allclose(domain.features, expected, atol=1e-6)
    for file in files[:8]:
        file.write_bytes(b"")
    with pytest.raises(rootshift.RootshiftError, match="8 of 14 files cannot be used"):
        rootshift.Engine().read(rootshift.open_collection(folder), encoder)


def test_a_batch_that_exhausts_memory_is_halved(source):
    class Small(nn.Module):
        def forward(self, images):
            if len(images) > 5:
                raise torch.OutOfMemoryError
            return images

    cramped = rootshift.Backbone(nn.Sequential(Small(), tiny_network()), size=64)
    np.testing.assert_allclose(features(source, cramped), features(source), atol=1e-6)
