import numpy as np
import pytest

from rootshift.diagnosis.causes import Cause
from rootshift.diagnosis.causes.background import Backdrops
from rootshift.diagnosis.causes.curves import CURVES, Retouch
from rootshift.diagnosis.causes.feature_gap import shares_of


def test_a_background_shares_the_credit_for_the_light_that_comes_with_it(draw_sample):
    source = draw_sample(1)
    target = draw_sample(2, lambda photo, *_: photo.point(lambda level: level // 2))
    backdrops = Backdrops("source", target.pixels, target.masks)
    background = Cause("background", "", 1, (), simulation=backdrops)
    darker = Cause("brightness", "", 1, (), simulation=Retouch("source", CURVES[0], (0.5,)))

    def mean_colours(pixels):
        return pixels.mean(axis=(1, 2))

    def shares(*causes):
        rows, random = [np.arange(len(source))] * 2, np.random.default_rng(0)
        return [s.value for s in shares_of(causes, (source, target), rows, mean_colours, random)]

    assert shares(background)[0] > 0.9
    assert shares(background, darker) == pytest.approx([0.5, 1], abs=0.05)
