import numpy as np
import pytest

from rootshift.diagnosis.causes import Cause, Cost, advise, cause_cost
from rootshift.diagnosis.causes.curves import CURVES, Retouch
from rootshift.errors import RootshiftError

GREYS = np.arange(200, dtype=np.uint8)
PIXELS = np.broadcast_to(GREYS[:, None, None, None], (200, 4, 4, 3))
MASKS = np.ones((200, 4, 4), dtype=bool)
LABELS = (GREYS >= 80).astype(int)


def classify(pixels):
    return (pixels[:, 0, 0, 0] >= 80).astype(int)


def dimming(side, gain):
    return Cause("brightness", "", 1, (), simulation=Retouch(side, CURVES[0], (gain,)))


def cost_of(cause, predictions=LABELS):
    return cause_cost(cause, PIXELS, MASKS, LABELS, classify, clean_predictions=predictions)


def test_the_cost_is_the_share_of_answers_that_go_wrong():
    cost = cost_of(dimming("source", 0.5))
    assert cost.lost == pytest.approx(0.4, abs=0.006)  # Greys 80 to 159 fall under the threshold.
    assert (cost.high - cost.low) / 2 == pytest.approx(1.96 * (0.4 * 0.6 / 200) ** 0.5, rel=0.1)


def test_no_changed_answer_still_leaves_an_interval():
    cost = cost_of(dimming("source", 1.0))
    assert cost.low < cost.lost == 0 < cost.high


def test_a_class_mix_is_costed_by_reweighting():
    cause = Cause("class_mix", "", 0.5, (), class_shares=(0.9, 0.1))
    always_one = np.ones(200, dtype=int)
    assert cost_of(cause, always_one).lost == pytest.approx(0.6 - 0.1)


def test_what_cannot_be_simulated_has_no_cost():
    assert cost_of(dimming("target", 0.5)) is None
    assert cost_of(Cause("class_mix", "", 0.5, ())) is None


def test_missing_predictions_are_refused():
    with pytest.raises(RootshiftError, match="prediction"):
        cost_of(dimming("source", 0.5), LABELS[:5])


def test_adapting_is_advised_unless_the_cause_is_surely_harmless():
    cause = dimming("source", 0.5)
    assert advise(cause).adapt
    assert advise(cause, Cost(0.01, -0.02, 0.04)).adapt
    assert not advise(cause, Cost(0, -0.01, 0.01)).adapt
