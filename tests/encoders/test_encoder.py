import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from torch import nn

from rootshift import Backbone, RootshiftError
from rootshift.encoders.backbones import build_encoder
from rootshift.encoders.runtime import Runtime
from tests.support import CPU, tiny_backbone, tiny_network

PIXELS = torch.randint(256, (2, 3, 64, 64, 3), dtype=torch.uint8, generator=torch.manual_seed(0))


def plain_features(network, pixels):
    mean, std = (torch.tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))
    return network(((pixels / 255 - mean) / std).permute(0, 3, 1, 2))


@pytest.mark.parametrize("name", ["test_resnet", "test_vit", "test_vit3", "test_convnext"])
@torch.no_grad()
def test_an_encoder_gives_timms_own_features_however_it_is_run(tmp_path, name):
    options = {"img_size": 64} if "vit" in name else {}
    network = timm.create_model(name, num_classes=0, **options)
    network.train()(torch.randn(8, 3, 64, 64) + 1)  # Batch norm gets statistics to fold.
    safetensors.torch.save_file(network.eval().state_dict(), tmp_path / "w.safetensors")
    encoder = build_encoder(Backbone(name, tmp_path / "w.safetensors", size=64))
    pixels, expected = PIXELS[:, :1], plain_features(network, PIXELS[:, 0])

    assert len(encoder.stages) > 3
    halfway = encoder.run(encoder.normalise(pixels), stop=2)
    for features in (encoder(pixels), encoder.run(halfway, 2), encoder.for_inference(CPU)(pixels)):
        torch.testing.assert_close(features, expected, rtol=1e-3, atol=1e-4)
    fast = encoder.for_inference(Runtime(CPU.device, torch.bfloat16))(pixels)
    assert torch.cosine_similarity(fast, expected).min() > 0.999


@pytest.mark.parametrize("options", [{}, {"qk_norm": True}, {"global_pool": "avg"}])
@torch.no_grad()
def test_a_transformer_is_right_with_weights_that_arrive_after_it_was_cut(options):
    network = timm.create_model("test_vit", num_classes=0, img_size=64, init_values=1e-9, **options)
    encoder = build_encoder(Backbone(network, size=64))
    generator = torch.manual_seed(0)
    for parameter in encoder.parameters():
        parameter.normal_(0, 0.3, generator=generator)
    expected = plain_features(encoder.network, PIXELS[:, 0])
    torch.testing.assert_close(encoder(PIXELS[:, :1]), expected, rtol=1e-3, atol=1e-4)


@torch.no_grad()
def test_the_last_block_is_computed_for_the_class_token_alone():
    network = timm.create_model("test_vit", num_classes=0, img_size=64)
    encoder, seen = build_encoder(Backbone(network, size=64)), []
    encoder.network.blocks[-1].mlp.register_forward_pre_hook(lambda _, given: seen.extend(given))
    encoder(PIXELS)
    assert [tokens.shape[1] for tokens in seen] == [1]


@torch.no_grad()
def test_views_are_pooled_whatever_their_order():
    encoder = build_encoder(tiny_backbone())
    torch.testing.assert_close(encoder(PIXELS), encoder(PIXELS.roll(1, dims=1)))
    one_view = PIXELS[:, :1]
    torch.testing.assert_close(encoder(one_view.expand(-1, 3, -1, -1, -1)), encoder(one_view))


@torch.no_grad()
def test_a_module_that_does_more_than_chain_its_children_is_not_cut():
    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1)

        def forward(self, images):
            return self.second(self.first(images)) + images

    assert len(build_encoder(Backbone(Residual(), size=8)).stages) == 1


def test_the_users_module_is_left_as_it_was():
    network = tiny_network().train()
    build_encoder(network).for_inference(Runtime(CPU.device, torch.bfloat16))
    assert network.training
    assert all(p.requires_grad and p.dtype == torch.float32 for p in network.parameters())


@torch.no_grad()
def test_alexnet_ends_at_fc7(tmp_path):
    alexnet = torchvision.models.alexnet().eval()
    safetensors.torch.save_file(alexnet.state_dict(), tmp_path / "w.safetensors")
    encoder = build_encoder(Backbone("alexnet", tmp_path / "w.safetensors", size=64))
    images = encoder.normalise(PIXELS[:, :1])
    torch.testing.assert_close(alexnet.classifier[-1](encoder.run(images)), alexnet(images[:, 0]))
    assert np.prod(encoder(PIXELS).shape) == 2 * 4096


def test_bad_backbones(tmp_path, weights):
    cases = {
        "unknown backbone": Backbone("resnet19"),
        "no such weights file": Backbone("resnet18", tmp_path / "absent"),
        "does not hold weights": Backbone("test_convnext", weights),
        "cannot take 224 px": Backbone(nn.Linear(3, 3)),
    }
    for message, backbone in cases.items():
        with pytest.raises(RootshiftError, match=message):
            build_encoder(backbone)
    with pytest.raises(RootshiftError, match="cannot be used"):
        Runtime.choose("cuda:99")
