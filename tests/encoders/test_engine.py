import gc
import shutil
import weakref
from unittest import mock

import numpy as np
import pytest
import safetensors.torch
import torch

import rootshift
from rootshift.cache import Cache
from rootshift.encoders.encoder import Extractor
from tests.support import scene, tiny_network

pytestmark = pytest.mark.usefixtures("cache_folder")


def new_image(seed):
    return scene(np.random.default_rng(seed), "red")


@pytest.mark.parametrize("is_own", [True, False])
def test_a_repeated_call_loads_hashes_copies_and_scans_nothing(model, weights, is_own):
    engine = rootshift.Engine() if is_own else None
    backbone = rootshift.Backbone("test_resnet", weights, size=48)

    def call(seed):
        rootshift.features(new_image(seed), backbone=backbone, engine=engine)
        return rootshift.predict(model, new_image(seed), engine=engine).labels

    call(0)
    with (
        mock.patch.object(Extractor, "fingerprint", None),
        mock.patch.object(Extractor, "for_inference", None),
        mock.patch.object(Cache, "_entries", None),
        mock.patch.object(safetensors.torch, "load", None),
    ):
        assert call(1) == ["red"]


def test_a_model_or_weights_that_changed_on_disk_are_read_again(source, target, weights, tmp_path):
    file, engine = shutil.copy(weights, tmp_path), rootshift.Engine()
    options = {"backbone": rootshift.Backbone("test_resnet", file, size=48), "engine": engine}
    images = rootshift.open_collection(source)
    for name in ("first", "second"):
        labels = [f"{name} {label}" for label in images.labels]
        rootshift.adapt((images, labels), target, tmp_path / "model", **options)
        found = rootshift.predict(tmp_path / "model", new_image(0), engine=engine)
        assert found.labels == [f"{name} red"]

    before = rootshift.features(new_image(0), **options).values
    flipped = {
        name: tensor.flip(-1)
        for name, tensor in safetensors.torch.load_file(file).items()
        if tensor.ndim
    }
    safetensors.torch.save_file(safetensors.torch.load_file(weights) | flipped, tmp_path / "new")
    (tmp_path / "new").replace(file)
    assert not np.allclose(before, rootshift.features(new_image(0), **options).values)


def test_a_module_that_was_trained_between_calls_is_seen_as_it_is_now():
    network = tiny_network()
    before = rootshift.features(new_image(0), backbone=network).values
    torch.nn.init.ones_(network[0].bias)
    assert not np.allclose(before, rootshift.features(new_image(0), backbone=network).values)


def test_an_engine_lets_go_of_a_dropped_model_and_leaves_torch_as_it_was(model, target):
    threads, random_state = torch.get_num_threads(), torch.get_rng_state()
    engine, loaded = rootshift.Engine(), rootshift.load_model(model)
    rootshift.predict(loaded, target, engine=engine)
    extractor = weakref.ref(loaded.extractor)
    del loaded
    gc.collect()
    assert extractor() is None
    assert torch.get_num_threads() == threads
    assert torch.get_rng_state().equal(random_state)


def test_a_device_beside_an_engine_is_refused(model):
    with pytest.raises(rootshift.RootshiftError, match="to the Engine"):
        rootshift.predict(model, new_image(0), engine=rootshift.Engine(), device="cpu")
