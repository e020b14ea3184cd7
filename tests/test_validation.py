import pytest

from cleverly.validation import reject_unknown_keywords

VALID_KEYWORDS = ("n_folds", "g_bounds", "alpha_sig")


@pytest.mark.parametrize(
    ("keyword", "hint"),
    [("n_fold", "The closest match is 'n_folds'"), ("cross_fit", "Set n_folds="), ("tol", "hazard")],
)
def test_an_unknown_keyword_is_rejected_with_a_hint(keyword, hint):
    with pytest.raises(TypeError, match=f"TMLE got an unexpected keyword argument '{keyword}'.*{hint}"):
        reject_unknown_keywords("TMLE", ["g_bounds", keyword], VALID_KEYWORDS)
