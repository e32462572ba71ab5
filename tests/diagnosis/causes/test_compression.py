import numpy as np
import pytest
from PIL import Image

from benchmarks.planted_causes import saved_as_jpeg
from rootshift.diagnosis.causes.compression import CLEAN, jpeg_quality


@pytest.mark.parametrize("quality", [5, 12, 25, 40, 80, 95])
def test_the_quality_is_read_after_a_second_save(draw_sample, quality):
    photos = (Image.fromarray(crop) for crop in draw_sample(1, count=9).details)
    details = np.stack([saved_as_jpeg(saved_as_jpeg(photo, quality), 95) for photo in photos])
    assert np.median(jpeg_quality(details)) == pytest.approx(min(quality, CLEAN), rel=0.1)
