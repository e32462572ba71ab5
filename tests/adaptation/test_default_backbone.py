"""The real DINOv2. The test is skipped where its weights are not on disk yet."""

import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from huggingface_hub import try_to_load_from_cache
from torch.nn import functional as F

import rootshift
from rootshift.encoders.encoder import Concatenation
from rootshift.encoders.runtime import Runtime
from tests.support import glyphs, read_csv

NAME = "vit_small_patch14_dinov2.lvd142m"

pytestmark = pytest.mark.skipif(
    not isinstance(try_to_load_from_cache(f"timm/{NAME}", "model.safetensors"), str),
    reason="the weights are not in Hugging Face's cache",
)


def test_it_gives_timms_features_and_adapts_to_a_planted_shift():
    engine, (images, labels) = rootshift.Engine("cpu"), glyphs(8, seed=0)
    file = try_to_load_from_cache(f"timm/{NAME}", "model.safetensors")
    overlay = {"file": file, "custom_load": False}
    peer = timm.create_model(NAME, pretrained=True, pretrained_cfg_overlay=overlay, img_size=224)
    pixels = np.stack([image.resize((224, 224)) for image in images[:3]]) / 255
    inputs = (pixels - peer.pretrained_cfg["mean"]) / peer.pretrained_cfg["std"]
    with torch.no_grad():
        expected = peer.eval()(torch.tensor(inputs).float().permute(0, 3, 1, 2))
    ours = torch.from_numpy(rootshift.features(images[:3], engine=engine).values)
    assert F.cosine_similarity(ours, expected).min() > 0.995

    target, truth = glyphs(8, seed=1, negative=True)
    result = rootshift.adapt((images, labels), target, backbone="dinov2-small", engine=engine)
    assert np.mean(np.array(result.predictions.labels) == truth) > 0.9


def test_an_images_features_do_not_depend_on_its_batch_or_on_another_precision(
    tmp_path, monkeypatch
):
    def features(images, cache):
        monkeypatch.setenv("ROOTSHIFT_CACHE", str(tmp_path / cache))
        return rootshift.features(images).values

    images = glyphs(3, seed=2)[0]
    together = features(images, "shared")
    if rootshift.Engine("cpu").runtime.dtype == torch.float32:
        np.testing.assert_allclose(features(images[4:5], "own"), together[4:5], atol=1e-4)
    monkeypatch.setenv("ROOTSHIFT_PRECISION", "float32")
    assert (features(images[:1], "shared") == features(images[:1], "empty")).all()


def test_a_saved_model_predicts_the_same_without_the_slow_imports(tmp_path):
    images, labels = glyphs(3, seed=2)
    adapted = rootshift.adapt((images, labels), images, tmp_path / "model", method="none")
    images[0].save(tmp_path / "0.png")
    command = [sys.executable, "-X", "importtime", "-m", "rootshift", "predict", "model", "0.png"]
    done = subprocess.run(
        [*command, "--out", "p.csv"], cwd=tmp_path, capture_output=True, text=True
    )
    assert read_csv(tmp_path / "p.csv")[0]["label"] == adapted.predictions.labels[0]
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert not imported & {"timm", "torchvision", "scipy.stats", "sklearn", "pandas"}


@pytest.mark.skipif(not Runtime.choose("cpu").quantises, reason="needs an x86 processor")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@torch.inference_mode()
def test_int8_holds_on_a_plain_background_and_for_encoders_that_share_a_network(dtype):
    encoder = rootshift.Engine("cpu").encoder("dinov2-small")
    both = Concatenation({"one": encoder, "other": encoder.with_spec()}, [384, 384])
    pixels = torch.tensor(np.array(glyphs(1, seed=0)[0][2].resize((224, 224))))[None, None]
    fast = both.for_inference(Runtime(torch.device("cpu"), dtype, quantises=True))
    assert F.cosine_similarity(fast(pixels).view(2, -1), encoder(pixels)).min() > 0.995
