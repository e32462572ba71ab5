from unittest import mock

import numpy as np
import pytest
import timm
import torch
from torch import nn

import rootshift
from rootshift import Training
from rootshift.adaptation.training import batches, trainer
from rootshift.adaptation.training.augmentation import augment
from rootshift.adaptation.training.network import SOURCE_ONLY
from rootshift.adaptation.training.network_head import NetworkHead
from rootshift.adaptation.training.schedules import network_schedule
from rootshift.encoders.backbones import build_encoder
from rootshift.encoders.encoder import weights_digest
from rootshift.learning import resumable
from tests.support import glyphs, run, tiny_backbone, tiny_network


def train(source, target, method="network", backbone=None, **settings):
    training = Training(**{"steps": 30, "batch_size": 6, **settings})
    backbone = backbone or tiny_backbone(40)
    return rootshift.adapt(source, target, method=method, backbone=backbone, training=training)


@pytest.mark.parametrize(
    ("part", "changed"),
    [("head", []), ("last", ["2", "5"]), ("all", ["0", "2", "5"])],
)
def test_only_the_chosen_part_is_trained(source, target, part, changed):
    trained = train(source, target, train=part).model.extractor.network
    convolutions = [(n, m) for n, m in tiny_network().named_children() if isinstance(m, nn.Conv2d)]
    assert [n for n, m in convolutions if not m.weight.equal(trained[int(n)].weight)] == changed


def test_finetune_trains_only_the_last_block_of_a_transformer(source, target):
    torch.manual_seed(0)
    network = timm.create_model("test_vit", num_classes=0, img_size=48)
    backbone = rootshift.Backbone(network, size=48)
    trained = train(source, target, "finetune", backbone, train="last").model.extractor.network
    blocks = zip(network.blocks, trained.blocks, strict=True)
    changed = [not old.attn.qkv.weight.equal(new.attn.qkv.weight) for old, new in blocks]
    assert changed == [False] * (len(changed) - 1) + [True]


def test_dropping_patches_keeps_the_class_token_and_a_share_of_each_view():
    tokens = torch.arange(2 * 3 * 9.0).view(2, 3, 9, 1)
    kept = trainer._drop_patches(tokens, 1, 0.5)
    assert kept[:, :, 0].equal(tokens[:, :, 0])
    for few, view in zip(kept.view(6, 5).tolist(), tokens.view(6, 9).tolist(), strict=True):
        assert len(set(few) & set(view)) == 5


@pytest.mark.parametrize("method", ["network", "finetune"])
def test_a_resumed_run_ends_as_an_unbroken_one(source, target, monkeypatch, method, tmp_path):
    whole = train(source, target, method, train="all").model
    monkeypatch.setenv("ROOTSHIFT_CACHE", str(tmp_path))
    monkeypatch.setattr(resumable, "CHECKPOINT_SECONDS", 0)
    loss_at, numbers = trainer.Trainer.loss_at, []

    def stop_once(self, number):
        numbers.append(number)
        if len(numbers) == 25:
            raise KeyboardInterrupt
        return loss_at(self, number)

    with mock.patch.object(trainer.Trainer, "loss_at", stop_once):
        with pytest.raises(KeyboardInterrupt):
            train(source, target, method, train="all")
        resumed = train(source, target, method, train="all").model
        repeated = train(source, target, method, train="all").model
    assert numbers[25:] == list(range(21, 30))
    for part in ("extractor", "head"):
        assert len({weights_digest(getattr(m, part)) for m in (whole, resumed, repeated)}) == 1


def test_a_finished_run_is_not_taken_for_one_on_other_features(source, target):
    heads = [
        train(source, target, backbone=backbone, preset="paper", train="head").model.head
        for backbone in (tiny_backbone(40), tiny_backbone(48))
    ]
    assert not heads[0].bottleneck.classify.weight.equal(heads[1].bottleneck.classify.weight)


@pytest.mark.parametrize("method", ["network", "finetune"])
def test_a_diverging_run_saves_nothing(source, target, tiny, tmp_path, method):
    options = "--method", method, "--head-rate", 1e12, "--backbone-rate", 1e12, "--steps", 60
    outcome = run("adapt", source, target, "--out", tmp_path / "model", *tiny, *options)
    outcome.assert_refused("diverged")
    assert not (tmp_path / "model").exists()


def test_training_leaves_the_callers_random_state_alone(source, target):
    state = torch.get_rng_state()
    train(source, target, train="all")
    assert torch.get_rng_state().equal(state)


def test_past_its_memory_limit_training_samples_and_says_so(source, target, monkeypatch):
    monkeypatch.setattr(batches, "MOST_BYTES_A_SIDE", 20 * 40 * 40 * 3)
    adapted = train(source, target, "finetune", train="all")
    assert "Training drew on 20 of 42 source items." in adapted.notes
    assert len(adapted.predictions.labels) == 36


def test_the_adaptation_terms_close_a_planted_gap():
    random = np.random.default_rng(0)
    labels = np.arange(600) % 3
    source, target = 4 * np.eye(8)[labels] + random.normal(0, 0.6, (2, 600, 8))
    target[:, 0] += 6
    accuracies = []
    for settings in ({"adversary": "none", "nuclear": 0, "target_center": 0}, {}):
        adapted = train(
            (source, labels), target, preset="paper", steps=300, batch_size=32, **settings
        )
        accuracies.append(np.mean(np.array(adapted.predictions.labels, int) == labels))
    assert accuracies[1] > max(0.9, accuracies[0] + 0.3)


def test_augmentation_treats_an_items_views_alike():
    pixels = torch.randint(256, (1, 1, 16, 16, 3), dtype=torch.uint8).expand(2, 3, -1, -1, -1)
    changed = augment(pixels, torch.Generator().manual_seed(0))
    assert changed[0, 0].equal(changed[0, 2])
    assert not changed[0].equal(changed[1])
    assert 0 <= changed.min() < changed.max() <= 255


def test_a_shapes_answer_does_not_depend_on_the_order_or_repeats_of_its_views():
    torch.manual_seed(0)
    head, views = NetworkHead(features=5, classes=3, by_view=True).eval(), torch.randn(4, 6, 5)
    shuffled = views[:, torch.randperm(12) % 6]
    torch.testing.assert_close(
        head(shuffled.flatten(1), "target"), head(views.flatten(1), "target")
    )


@pytest.mark.usefixtures("tiny_defaults")
def test_lenet_learns_glyphs_whose_ink_is_inverted():
    (images, truth), source = glyphs(15, seed=1, negative=True), glyphs(15, seed=0)
    accuracies = [
        np.mean(np.equal(train(source, images, backbone="lenet", **run).predictions.labels, truth))
        for run in ({"preset": "paper", "steps": 150, **SOURCE_ONLY}, {"steps": 150})
    ]
    assert accuracies[1] > max(0.9, accuracies[0] + 0.1)


def test_a_network_from_scratch_never_vouches_for_its_own_accuracy(source):
    assert not train(source, source, backbone="lenet").estimate.after.reliable


def test_a_network_from_scratch_trains_longer_on_a_large_target():
    problem = mock.Mock(encoder=build_encoder("lenet"))
    problem.source.collection.holds_shapes = False

    def steps(items, **settings):
        problem.target = range(items)
        return network_schedule(problem, Training(**settings)).steps

    assert steps(60_000) == 2 * steps(1000)
    assert steps(60_000, steps=50) == 50
