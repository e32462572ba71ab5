import os
from dataclasses import replace

import pytest
import safetensors.torch
import timm
import torch
from hypothesis import settings

from rootshift.adaptation.experts import small_network
from rootshift.encoders import backbones
from tests.support import darkened, run, trained_on_colours, write_collection

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def _session_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROOTSHIFT_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("ROOTSHIFT_CACHE_GB", raising=False)
        yield


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    """An empty cache for one test."""
    monkeypatch.setenv("ROOTSHIFT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    """Random weights for timm's `test_resnet`."""
    file = tmp_path_factory.mktemp("weights") / "tiny.safetensors"
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", zero_init_last=False)
    safetensors.torch.save_file(network.state_dict(), file)
    return file


@pytest.fixture(scope="session")
def tiny(weights):
    """The options that give `adapt`, `index` or `sweep` that backbone."""
    return "--backbone", "test_resnet", "--weights", weights, "--size", 48


@pytest.fixture(scope="session")
def tiny_explain(weights):
    return (
        *("--backbone", "test_resnet", "--weights", weights),
        *("--domain-backbone", "test_resnet", "--domain-weights", weights),
    )


@pytest.fixture(scope="module")
def tiny_defaults(weights):
    """A tiny network under every short name, and a short run for the small network."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backbones, "SHORT_NAMES", dict.fromkeys(backbones.SHORT_NAMES, "test_resnet"))
        patch.setattr(backbones, "_hub_weights", lambda _: weights)
        schedule = replace(small_network.SCHEDULE, steps=150, batch_size=32)
        patch.setattr(small_network, "SCHEDULE", schedule)
        yield


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return write_collection(tmp_path_factory.mktemp("pair") / "source", 14, seed=1)


@pytest.fixture(scope="session")
def target(tmp_path_factory):
    return write_collection(tmp_path_factory.mktemp("pair") / "target", 12, seed=2, change=darkened)


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory, source):
    """A user's `test_resnet` for the source's classes, at 32 px and ImageNet's normalisation."""
    file = tmp_path_factory.mktemp("mine") / "mine.pt"
    torch.save(trained_on_colours(source).state_dict(), file)
    return file


@pytest.fixture(scope="session")
def model(tmp_path_factory, source, target, tiny):
    folder = tmp_path_factory.mktemp("saved") / "model"
    assert run("adapt", source, target, "--out", folder, *tiny).code == 0
    return folder
