from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from benchmarks.planted_causes import WAYS, texture
from rootshift.diagnosis.causes import advise, find_causes, name_causes
from rootshift.diagnosis.causes.overlay import find_fixed_overlay
from rootshift.errors import RootshiftError


def planting(cause, way=0):
    return lambda photo, _, random: WAYS[cause][way].plant(photo, "strong", random)


def new_background(photo, mask, random):
    return Image.composite(photo, texture(photo.size, random), mask)


def names(causes):
    return [cause.name for cause in causes]


def run_snippet(snippet):
    namespace = {}
    exec(snippet, namespace)
    for _ in range(8):  # Most augmentations apply only some of the time.
        augmented = namespace["augment"](Image.new("RGB", (60, 40), (200, 90, 30)))
        assert augmented.shape == (3, 224, 224)
        assert 0 <= augmented.min() <= augmented.max() <= 1


@pytest.mark.parametrize(
    ("name", "way", "words", "tolerance"),
    [
        ("brightness", 0, "darker", 0.1),
        ("contrast", 0, "less contrast", 0.25),
        ("saturation", 0, "paler", 0.2),
        ("color_cast", 0, "warmer", 0.2),
        ("channel_order", 0, "BGR", 0.01),
        ("blur", 0, "blurrier", 0.25),
        ("compression", 0, "quality of about 8", 0.01),
        ("overlay", 1, "border", 0.15),
        ("overlay", 2, "bottom right", 0.3),
    ],
)
def test_a_planted_cause_is_named_alone_and_reproduced(draw_sample, name, way, words, tolerance):
    (cause,) = name_causes(draw_sample(1), draw_sample(2, planting(name, way)))
    assert cause.name == name
    assert words in cause.direction
    assert cause.effect > 0.7

    clean, truth = draw_sample(3, count=4), draw_sample(3, planting(name, way), count=4)
    simulated = cause.simulation.apply(clean.pixels, clean.masks, np.random.default_rng(0))
    error, change = (np.abs(p - truth.pixels.astype(int)).mean() for p in (simulated, clean.pixels))
    assert error <= tolerance * change

    snippet = advise(cause).snippet
    assert (snippet is None) == (name == "channel_order")
    if snippet:
        run_snippet(snippet)


def test_noise_is_named_with_its_strength(draw_sample):
    def noisy(photo, mask, random):
        return WAYS["noise"][0].change(photo, 10, random)

    (cause,) = name_causes(draw_sample(1), draw_sample(2, noisy))
    assert cause.name == "noise"
    assert cause.simulation.sigmas == pytest.approx(10, rel=0.1)
    assert cause.simulation.colored > 0.9
    run_snippet(advise(cause).snippet)


def test_object_size_is_named_with_its_scale(draw_sample):
    def closer(image):
        return image.resize(image.size, Image.LANCZOS, box=(32, 32, 192, 192))

    (cause,) = name_causes(draw_sample(1), draw_sample(2, move=closer))
    assert cause.name == "object_size"
    assert cause.simulation.scale == pytest.approx(224 / 160, rel=0.06)
    run_snippet(advise(cause).snippet)


def test_wide_padding_is_a_smaller_object_and_not_a_border(draw_sample):
    def padded(image):
        return ImageOps.expand(image.resize((134, 134)), 45, "#7f7f7f")

    (cause,) = name_causes(draw_sample(1, count=60), draw_sample(2, move=padded, count=60))
    assert cause.name == "object_size"
    assert cause.simulation.scale == pytest.approx(0.6, abs=0.05)


def test_a_plain_patch_that_moves_is_an_overlay(draw_sample):
    def patched(photo, mask, random):
        left, top = random.integers(190, size=2).tolist()
        copy = photo.copy()
        copy.paste((0, 0, 0), (left, top, left + 30, top + 30))
        return copy

    assert names(name_causes(draw_sample(1), draw_sample(2, patched))) == ["overlay"]


def test_the_outline_of_objects_that_share_a_place_is_no_overlay(draw_sample):
    def with_part(reach):
        def change(photo, *_):
            photo = photo.copy()
            ImageDraw.Draw(photo).rectangle([80 - reach, 40 - reach, 140 + reach, 180], "black")
            return photo

        return change

    causes = name_causes(draw_sample(1, with_part(0)), draw_sample(2, with_part(2)))
    assert "overlay" not in names(causes)


@pytest.mark.parametrize("is_stamped", [False, True])
def test_objects_that_are_framed_alike_are_no_overlay_but_may_carry_one(draw_sample, is_stamped):
    def framed(photo, _, random):
        """Bars of which each is often missing, in roughly the same places, as in a display."""
        photo = photo.copy()
        for top in (30, 70, 110, 150):
            if random.random() < 0.8:
                box = np.add([50, top, 170, top + 20], random.normal(0, 1.4, 4))
                ImageDraw.Draw(photo).rectangle(box.tolist(), "black")
        return WAYS["overlay"][2].plant(photo, "mild", random) if is_stamped else photo

    sides = draw_sample(1, count=120), draw_sample(2, framed, count=120)
    assert bool(find_fixed_overlay(*sides)) == is_stamped


def test_a_stamp_that_moves_is_an_overlay(draw_sample):
    (cause,) = name_causes(draw_sample(1), draw_sample(2, planting("overlay", 3)))
    assert (cause.name, "moves" in cause.direction) == ("overlay", True)
    assert cause.simulation.shape.sum() == pytest.approx(49**2, rel=0.3)
    run_snippet(advise(cause).snippet)


def test_a_new_background_is_not_blamed_on_the_light(draw_sample):
    source = draw_sample(1)
    (cause,) = name_causes(source, draw_sample(2, new_background))
    assert cause.name == "background"
    assert "the target is darker" in cause.symptoms
    moved = cause.simulation.apply(source.pixels, source.masks, np.random.default_rng(0))
    change = np.abs(moved - source.pixels.astype(int)).mean(axis=3)
    assert change[source.masks].mean() < 1
    assert change[~source.masks].mean() > 30


def test_two_causes_are_both_named(draw_sample):
    def dim_and_soft(photo, mask, random):
        return ImageEnhance.Brightness(photo.filter(ImageFilter.BoxBlur(3))).enhance(0.6)

    causes = name_causes(draw_sample(1), draw_sample(2, dim_and_soft))
    assert set(names(causes)) == {"blur", "brightness"}


def warmed(levels):
    return lambda photo, _, random: WAYS["color_cast"][2].change(photo, -levels, random)


@pytest.mark.parametrize(("name", "way"), [("overlay", 1), ("blur", 0)])
def test_a_slight_cast_is_not_blamed_on_what_cannot_change_hues(draw_sample, name, way):
    def both(photo, mask, random):
        return planting(name, way)(warmed(-8)(photo, mask, random), mask, random)

    assert {*names(name_causes(draw_sample(1), draw_sample(2, both)))} == {name, "color_cast"}


def test_a_cause_in_part_of_the_target_has_that_effect_and_those_examples(draw_sample):
    rows = iter(range(60))

    def dim_a_third(photo, mask, random):
        return ImageEnhance.Brightness(photo).enhance(0.4 if next(rows) < 20 else 1)

    (cause,) = name_causes(draw_sample(1, count=60), draw_sample(2, dim_a_third, count=60))
    assert cause.name == "brightness"
    assert cause.effect == pytest.approx(1 / 3, abs=0.15)
    assert cause.simulation.share == 0.3
    assert [row < 20 for _, row in cause.examples] == [True] * 3


def test_a_flaw_of_the_source_is_named_from_the_targets_point_of_view(draw_sample):
    (cause,) = name_causes(draw_sample(1, planting("blur")), draw_sample(2))
    assert "sharper" in cause.direction
    assert advise(cause).snippet is None


@pytest.mark.parametrize("seed", range(3, 6))
def test_without_a_shift_nothing_is_named(draw_sample, seed):
    assert name_causes(draw_sample(1), draw_sample(seed), seed=seed) == ()


def test_copies_of_a_few_images_are_no_evidence(draw_sample):
    target = draw_sample(2, planting("brightness"), count=3).take(np.arange(30) % 3)
    assert name_causes(draw_sample(1), target) == ()


def test_blank_images_and_empty_masks_name_nothing(draw_sample):
    sides = [draw_sample(seed, lambda photo, *_: Image.new("RGB", photo.size)) for seed in (1, 2)]
    assert name_causes(*(replace(s, masks=np.zeros_like(s.masks)) for s in sides)) == ()


@pytest.mark.parametrize("labelled", [True, False])
def test_a_class_subset_is_a_class_mix_though_its_colours_differ(draw_sample, labelled):
    sides = [draw_sample(1, count=60), draw_sample(2, labels=[4, 5] * 30)]
    (cause,) = name_causes(*(s if labelled else replace(s, classes=None) for s in sides))
    assert cause.name == "class_mix"
    assert cause.effect == pytest.approx(2 / 3, abs=0.05)
    assert all(sides[0].classes[row] < 4 for row, _ in cause.examples)


def test_predictions_that_collapse_are_not_a_class_mix(draw_sample):
    target = draw_sample(2, count=60)
    washed_out = 0.2 * target.pooled + np.random.default_rng(5).normal(size=48)
    target = replace(target, pooled=washed_out, classes=np.zeros(60, dtype=int))
    assert name_causes(draw_sample(1, count=60), target) == ()


@pytest.mark.parametrize(("dims", "flips"), [(True, False), (False, True), (True, True)])
def test_the_unexplained_share_is_the_part_that_no_cause_reproduces(draw_sample, dims, flips):
    def embed(pixels):
        # One feature for brightness and one for a mark that no cause knows, equally strong.
        dimness = (1 - pixels.mean(axis=(1, 2, 3)) / 160) / 0.55
        return np.stack([np.full(len(pixels), 20), dimness, pixels[:, 0, 0, 0] == 0], axis=1)

    source, target = draw_sample(1), draw_sample(2, planting("brightness") if dims else None)
    if flips:
        target.pixels[:, 0, 0, 0] = 0
    sides = [replace(s, pooled=embed(s.pixels), classes=None) for s in (source, target)]
    expected = flips / (dims + flips)
    assert find_causes(*sides, embed=embed, embed_looks=embed).unexplained == pytest.approx(
        expected, abs=0.1
    )


def test_a_ragged_sample_is_refused(draw_sample):
    with pytest.raises(RootshiftError, match="one row per image"):
        replace(draw_sample(1), groups=np.arange(3))


def mean_colours(pixels):
    return pixels.mean(axis=(1, 2)) + 1


def test_causes_are_ranked_by_how_much_they_change_and_not_by_how_surely(draw_sample):
    def dark_and_stamped(photo, mask, random):
        dim = ImageEnhance.Brightness(photo).enhance(random.uniform(0.45, 1))
        return WAYS["overlay"][2].plant(dim, "mild", random)

    sides = draw_sample(1), draw_sample(2, dark_and_stamped)
    assert names(name_causes(*sides)) == ["overlay", "brightness"]
    sides = [replace(side, pooled=mean_colours(side.pixels), classes=None) for side in sides]
    brightness, overlay = find_causes(*sides, embed=mean_colours, embed_looks=mean_colours).causes
    assert brightness.share > 0.8 > 0.2 > overlay.share
    _, outline = overlay.outlines[0]
    assert outline[195:210, 195:210].all()
    assert outline.mean() < 0.05


def test_without_objects_neither_their_size_nor_their_background_is_named(draw_sample):
    sides = draw_sample(1), draw_sample(2, new_background)
    causes = name_causes(*(replace(side, masks=np.ones_like(side.masks)) for side in sides))
    assert causes
    assert not {"background", "object_size"} & {*names(causes)}


@pytest.mark.parametrize("is_swapped", [False, True])
def test_a_swap_is_found_from_features_where_the_hues_balance(draw_sample, is_swapped):
    """Half the things are warm and half cold. The features know which each should be."""

    def things(seed, swap):
        sample = draw_sample(seed, count=60)
        pixels = sample.pixels.copy()
        pixels[:, 0, 0] = 0
        pixels[::2, 0, 0] = 255
        pixels[::2] = pixels[::2, ..., ::-1]
        pixels = pixels[..., ::-1].copy() if swap else pixels
        return replace(sample, pixels=pixels, pooled=embed(pixels), classes=None)

    def embed(pixels):
        warmth = pixels[:, 112, 112, 0].astype(float) - pixels[:, 112, 112, 2]
        return np.stack([np.where(pixels[:, 0, 0, 0], -warmth, warmth), pixels[:, 5, 5, 1]], 1)

    sides = things(1, swap=False), things(2, swap=is_swapped)
    found = find_causes(*sides, embed=embed, embed_looks=mean_colours).causes
    assert names(name_causes(*sides)) == []
    assert names(found) == ["channel_order"] * is_swapped


def test_a_cast_that_is_listed_as_a_side_effect_is_not_taken_for_a_swap(draw_sample):
    def closer(image):
        return image.resize(image.size, Image.LANCZOS, box=(32, 32, 192, 192))

    def embed(pixels):
        """The backdrop's warmth, where the two casts mirror each other, and some content."""
        warmth = pixels[:, 0, 0, 0].astype(float) - pixels[:, 0, 0, 2]
        return np.c_[warmth, pixels[:, 112, 100:125, 1]]

    sides = draw_sample(1, warmed(4)), draw_sample(2, warmed(-4), move=closer)
    sides = [replace(side, pooled=embed(side.pixels)) for side in sides]
    causes = find_causes(*sides, embed=embed, embed_looks=mean_colours).causes
    assert names(causes) == ["object_size"]
    assert "the target is bluer" in causes[0].symptoms
