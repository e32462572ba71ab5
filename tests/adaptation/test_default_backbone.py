"""The real DINOv2. The test is skipped where its weights are not on disk yet."""

import numpy as np
import pytest
import timm
import torch
from huggingface_hub import try_to_load_from_cache
from torch.nn import functional as F

import rootshift
from tests.support import glyphs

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
