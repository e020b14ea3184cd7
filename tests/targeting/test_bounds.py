import pytest

from cleverly.targeting import choose_alpha


@pytest.mark.parametrize("means", [[0.5], [0.011, 0.98], [0.0], []])
def test_an_ordinary_or_constant_outcome_keeps_the_margin_of_r(means):
    assert choose_alpha(means) == 0.9995


@pytest.mark.parametrize("means", [[2e-4], [1 - 2e-4], [0.3, 2e-4, 0.0]])
def test_the_margin_stays_well_below_a_rare_outcomes_mean(means):
    assert 1 - choose_alpha(means) == pytest.approx(1e-5)
