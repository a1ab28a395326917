import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from semlink.testbed.metrics import f1_macro, mean_psnr_db, psnr_db, wilson_interval


@given(st.integers(1, 10000), st.floats(0, 1))
def test_the_interval_is_scipys(images, share):
    correct = round(share * images)
    expected = binomtest(correct, images).proportion_ci(0.95, "wilson")
    assert wilson_interval(correct, images) == pytest.approx(tuple(expected), abs=1e-9)


def test_f1_counts_a_lost_image_as_a_miss():
    truth, predicted = np.array([0, 0, 0, 1, 1, 3]), np.array([0, 0, 1, 1, -1, -1])
    assert f1_macro(truth, predicted) == pytest.approx((4 / 5 + 1 / 2 + 0) / 3)
    assert f1_macro(truth, np.full(6, -1)) == 0


def test_psnr_is_of_the_mean_error():
    assert psnr_db(np.array([0, 2 * 65.025])) == pytest.approx(30)


def test_the_mean_psnr_is_of_decibels_and_stays_finite():
    assert mean_psnr_db(np.array([650.25, 6.5025]), 100) == pytest.approx(30)
    assert mean_psnr_db(np.array([0.0]), 100) == pytest.approx(20 * np.log10(2550))
