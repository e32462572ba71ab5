import numpy as np
import pytest
import torch
from PIL import Image

from benchmarks.planted_causes import WAYS
from rootshift.adaptation.uncertainty.estimate import Reference
from rootshift.diagnosis.causes import Cause
from rootshift.diagnosis.causes.blur import Blur
from rootshift.diagnosis.causes.curves import BGR, CURVES, Retouch
from rootshift.diagnosis.causes.object_size import Zoom
from rootshift.diagnosis.impact import LabelledTarget, OwnClassifier
from rootshift.diagnosis.remedies.corrections import Correction, corrections_for
from rootshift.diagnosis.remedies.remedy import try_remedies
from rootshift.diagnosis.remedies.trials import Gain, Judge
from rootshift.diagnosis.unmatched import unmatched_rows
from tests.support import COLOURS, scene

SIZE = (96, 64)


@pytest.fixture(scope="module")
def photos():
    random = np.random.default_rng(0)
    return np.stack([scene(random, colour, (224, 224)) for colour in [*COLOURS] * 2])


def resized(pixels):
    return np.stack([Image.fromarray(image).resize(SIZE) for image in pixels]).astype(float)


def left_of_the_change(name, simulation, source, target):
    cause = Cause(name, "", 1, (), simulation=simulation)
    tried = [c.apply(target) for c in corrections_for(cause, source, target, SIZE)]
    errors = [np.linalg.norm(pixels - resized(source)) for pixels in (resized(target), *tried)]
    return min(errors[1:]) / errors[0]


@pytest.mark.parametrize("side", ["source", "target"])
@pytest.mark.parametrize("curve", [curve for curve in CURVES if curve is not CURVES[6]])
def test_every_tone_curve_is_undone(photos, curve, side):
    retouch = Retouch(side, curve, (0.7, 1.1)[: curve.factors])
    changed = retouch.apply(photos, None, np.random.default_rng(0))
    sides = (photos, changed) if side == "source" else (changed, photos)
    assert left_of_the_change(curve.cause, retouch, *sides) < 0.25


def test_a_clipped_channel_is_restored_from_the_others():
    shading = np.random.default_rng(0).integers(100, 240, (6, 14, 14, 1)).repeat(16, 1)
    source = (shading.repeat(16, 2) * [1, 0.9, 0.8]).astype(np.uint8)
    cast = Retouch("source", CURVES[7], (1.5, 1.0))
    target = (source * [1.5, 1, 1]).clip(max=255).astype(np.uint8)
    assert (target[..., 0] == 255).mean() > 0.4
    cause = Cause("color_cast", "", 1, (), simulation=cast)
    linear, restoring = (
        np.abs(correction.apply(target) - source.astype(int)).max()
        for correction in corrections_for(cause, source, target, (224, 224))
    )
    assert restoring <= 3 < 20 < linear


@pytest.mark.parametrize(("side", "most"), [("source", 0.75), ("target", 0.25)])
def test_pillows_blur_is_undone_or_matched(photos, side, most):
    soft = np.stack([WAYS["blur"][0].change(Image.fromarray(p), 3 / 224, None) for p in photos])
    sides = (photos, soft) if side == "source" else (soft, photos)
    assert left_of_the_change("blur", Blur(side, np.array([3.0])), *sides) < most


def test_a_smaller_object_is_enlarged(photos):
    zoom = Zoom("source", 0.7)
    assert left_of_the_change("object_size", zoom, photos, zoom.apply(photos, None, None)) < 0.2


def test_what_was_done_last_is_undone_first():
    tone, blur = (Correction(SIZE, ((name, "x = x"),)) for name in ("brightness", "blur"))
    assert tone.joined(blur).causes == blur.joined(tone).causes == ("blur", "brightness")


def test_corrections_that_only_shuffle_the_answers_are_seldom_offered():
    random, pixels = np.random.default_rng(0), np.zeros((100, 1, 1, 3), np.uint8)
    corrections = [Correction((1, 1), ((name, "x = x"),)) for name in ("blur", "noise", "contrast")]

    def guess(images):
        return random.integers(3, size=len(images))

    offers = 0
    for _ in range(40):
        judge = Judge(guess, pixels, np.eye(3)[guess(pixels)], guess(pixels))
        offers += bool(judge.best_together([judge.best_of([one]) for one in corrections]))
    assert offers <= 2


def test_a_small_gain_is_offered_only_if_its_cause_harms_the_source_too():
    pixels, truth = np.zeros((100, 1, 1, 3), np.uint8), np.eye(2)[[0] * 100]
    before, after = (np.isin(np.arange(100), wrong) * 1 for wrong in (range(10), range(10, 14)))
    judge = Judge(lambda _: after, pixels, truth, before)
    trials = [judge.best_of([Correction((1, 1), (("blur", "x = x"),))])]
    assert judge.best_together(trials, costly=["noise"]) is None
    assert judge.best_together(trials, costly=["blur"]).gain.gained == pytest.approx(0.06)


@pytest.mark.parametrize(
    ("gained", "text"), [(0.012, "1 point"), (-0.008, "-1 point"), (-0.001, "0 points")]
)
def test_a_gain_reads_as_plain_english(gained, text):
    assert Gain(gained, -0.03, 0.05, 100).points == f"{text} (-3 to 5)"


class ByFirstChannel:
    name, size = "mine", (4, 4)

    def classify(self, pixels):
        return (pixels[:, 0, 0, 0] > 127).astype(int)


@pytest.mark.parametrize(
    ("agreeing", "costly", "imitable", "is_offered"),
    [
        (30, ["channel_order"], True, True),
        (30.5, ["channel_order"], True, True),
        (30, ["channel_order"], False, False),
        (30, [], True, False),
        (45, ["channel_order"], True, False),
    ],
)
def test_a_gain_that_the_reference_hides_is_found_on_the_source(
    agreeing, costly, imitable, is_offered
):
    labels, classifier = np.arange(60) % 2, ByFirstChannel()
    source = np.zeros((60, 4, 4, 3), np.uint8)
    source[labels == 1, ..., 0] = source[labels == 0, ..., 2] = 255
    target, wrong = source[..., ::-1].copy(), 1 - labels
    # The adapted model repeats the classifier's mistake on the first images.
    misled = (agreeing - torch.arange(60.0)).clamp(0, 1)[:, None]
    beliefs = torch.eye(2)[labels].lerp(torch.eye(2)[wrong], misled)
    reference = Reference(torch.arange(60), beliefs, reliable=False)
    own = OwnClassifier(classifier, classifier.classify, wrong, reference, None)
    cause = Cause("channel_order", "", 1, (), simulation=Retouch("source", BGR, ()))
    imitation = LabelledTarget(target, labels, wrong) if imitable else None
    remedy = try_remedies([cause], costly, source, target, own, lambda: imitation).offered
    assert bool(remedy) == is_offered
    if remedy:
        assert remedy.gain.gained == pytest.approx(1 - agreeing / 30)
        assert remedy.rehearsed.gained == 1
        assert "on source images with the same faults, it gains 100 points" in remedy.finding


@pytest.mark.parametrize("strangers", [0, 30])
def test_only_a_planted_group_has_no_counterpart(strangers):
    random = np.random.default_rng(0)
    centres = random.normal(size=(4, 32))
    kinds = np.r_[random.integers(3, size=300 - strangers), np.full(strangers, 3)]
    features = centres[kinds] + random.normal(0, 0.3, (300, 32))
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    groups = unmatched_rows(features, np.arange(300) >= 150, np.arange(300))
    assert sum((kinds[rows] == 3).sum() for rows in groups) >= 0.85 * strangers
    assert all(len({*(kinds[rows] == 3)}) == 1 for rows in groups)
    assert bool(groups) == bool(strangers)
