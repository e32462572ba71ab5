import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import fx, nn

from benchmarks.peers import captum_occlusion
from rootshift import Backbone, RootshiftError
from rootshift.domainness.occlusion import Occlusion
from rootshift.domainness.windows import WindowedNetwork
from rootshift.encoders.backbones import build_encoder, untrained_network
from tests.support import CPU


@pytest.mark.parametrize(
    ("name", "square", "stride"),
    [
        ("resnet18", 16, 8),
        ("test_resnet", 13, 7),
        ("test_efficientnet", 20, 20),
        ("test_vit", 32, 16),
        ("alexnet", 32, 32),
    ],
)
def test_maps_equal_captums(name, square, stride):
    torch.manual_seed(0)
    if "resnet" in name:
        network = timm.create_model(name, num_classes=0, zero_init_last=False)
    else:
        network = untrained_network(name, 64)
    encoder = build_encoder(Backbone(network, size=64))
    pixels = np.random.default_rng(0).integers(0, 256, (64, 64, 3), dtype=np.uint8)
    image = encoder.normalise(torch.tensor(pixels))
    expected = captum_occlusion(encoder.network, image, at_once=16, square=square, stride=stride)()
    actual = Occlusion(encoder, CPU, square=square, stride=stride)(pixels)
    assert np.abs(actual - expected).max() < 1e-4 * expected.max()


class Block(nn.Module):
    def __init__(self, kernel, stride, padding, dilation, groups, pools):
        super().__init__()
        self.conv = nn.Conv2d(4, 4, kernel, stride, padding, dilation, groups)
        self.pool = nn.MaxPool2d(3, 1, 1) if pools else nn.Identity()
        self.left, self.right = nn.Conv2d(4, 4, (3, 1), padding=(1, 0)), nn.BatchNorm2d(4)

    def forward(self, values):
        values = self.pool(self.conv(values))
        return torch.relu(self.left(values) + self.right(values))


small = st.integers(1, 2)
blocks = st.tuples(st.integers(1, 3), small, st.integers(0, 2), small, small, st.booleans())


@given(st.lists(blocks, min_size=1, max_size=2), st.integers(0, 1000))
@torch.no_grad()
def test_any_network_and_any_windows_give_the_plain_result(layers, seed):
    torch.manual_seed(seed)
    network = nn.Sequential(*(Block(*layer) for layer in layers)).eval()
    image, fill, covered = torch.randn(4, 17, 21), torch.randn(4), torch.rand(3, 17, 21) < 0.02
    copies = torch.cat([image[None], torch.where(covered[:, None], fill[:, None, None], image)])
    actual = WindowedNetwork(fx.symbolic_trace(network), covered)(image, fill)
    torch.testing.assert_close(actual, network(copies), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("square", "stride"), [(8, 16), (300, 8), (8, 0), (2, 1)])
def test_unusable_grids_are_refused(square, stride):
    encoder = build_encoder(Backbone(nn.Conv2d(3, 1, 1), size=256))
    with pytest.raises(RootshiftError, match="stride"):
        Occlusion(encoder, CPU, square=square, stride=stride)
