import pytest
import timm
import torch
from torch import nn

import rootshift
from rootshift.encoders.dinov2 import DINOV2_SMALL, Dinov2
from rootshift.encoders.quantisation import Int8Linear, Ranges, quantise
from rootshift.encoders.runtime import Runtime

on_x86 = pytest.mark.skipif(not Runtime.choose("cpu").quantises, reason="needs an x86 processor")


@torch.no_grad()
def test_our_dinov2_computes_what_timms_does():
    torch.manual_seed(0)
    published = timm.create_model(DINOV2_SMALL, img_size=70, init_values=0.5).state_dict()
    overlay = {"state_dict": dict(published), "custom_load": False}
    peer = timm.create_model(DINOV2_SMALL, True, pretrained_cfg_overlay=overlay, img_size=42).eval()
    ours, images = Dinov2(42), torch.randn(2, 3, 42, 42)
    ours.load_published(published)
    assert [*ours.state_dict()] == [*peer.state_dict()]
    torch.testing.assert_close(ours(images), peer(images), rtol=1e-4, atol=1e-4)
    assert not quantise(ours, torch.float32)  # Its ranges are for the pretrained weights alone.


@on_x86
@torch.no_grad()
@pytest.mark.parametrize("is_extreme", [False, True])
def test_int8_products_are_close_and_never_overflow(is_extreme):
    torch.manual_seed(0)
    linear, spans = nn.Linear(64, 32), torch.rand(64) * 3 + 1
    inputs = (torch.rand(50, 64) - 0.25) * spans
    if is_extreme:  # Every input at the top of its range, and every weight as large as the others.
        linear.weight.copy_(1 / spans)
        inputs = (0.75 * spans).expand(50, -1)
    quantised = Int8Linear(linear, Ranges(-0.25 * spans, spans / 255, 0.25 * spans))
    expected = linear(inputs)
    assert (quantised(quantised.levels(inputs)) - expected).norm() < 0.02 * expected.norm()


def test_the_user_can_ask_for_float32(monkeypatch):
    monkeypatch.setenv("ROOTSHIFT_PRECISION", "float32")
    assert Runtime.choose("cpu") == Runtime(torch.device("cpu"))
    monkeypatch.setenv("ROOTSHIFT_PRECISION", "fp8")
    with pytest.raises(rootshift.RootshiftError, match="ROOTSHIFT_PRECISION"):
        Runtime.choose("cpu")
