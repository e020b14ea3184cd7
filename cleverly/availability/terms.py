"""The valid arguments of `available_methods`, with their definitions."""

from cleverly.exceptions import DataError
from cleverly.validation import find_closest_name

DESIGNS = {
    "point": "one treatment, and then an outcome",
    "longitudinal": "treatments over time, and an outcome at the end",
    "repeated": "treatments over time, and an outcome at every node",
    "survival": "treatments or covariates over time, and an event",
    "competing_risks": "the same, with several causes",
    "point_survival": "a baseline treatment, baseline covariates and an event",
    "point_competing_risks": "the same, with several causes",
}
ESTIMANDS = {
    "ey": "the mean, risk or incidence under each arm or plan",
    "ate": "the difference of two of those",
    "rr": "their ratio",
    "or": "their odds ratio",
    "att": "the difference among the treated",
    "atc": "the difference among the controls",
    "ey_obs": "the mean under the observed treatments",
    "par": "the population attributable risk",
    "paf": "the population attributable fraction",
    "rmst": "the restricted mean survival time, or the time lost to a cause",
    "msm": "the coefficients of a marginal structural working model",
}
OPTIONS = {
    "several_arms": "a treatment with three or more levels",
    "dose": "a continuous treatment, changed by a modified treatment policy",
    "vector": "several treatment columns at a node",
    "dynamic": "a known rule of the history",
    "stochastic": "a known distribution of the arms",
    "policy": "a modified treatment policy",
    "incremental": "a factor on the odds of treatment",
    "missing_outcome": "outcomes that are missing or censored",
    "missing_treatment": "treatments that were not recorded",
    "known_mechanism": "treatment probabilities that the design fixed",
    "supplied_mechanism": "externally estimated propensity scores",
    "supplied_outcome": "an externally estimated outcome regression",
    "weights": "fixed observation weights",
    "clusters": "clustered units",
    "strata": "each estimand within the levels of a baseline column",
    "cross_fitting": "nuisances predicted out of fold",
    "repeats": "the median over several cross-fitting splits",
    "bootstrap": "refits on resamples",
    "isotonic": "an event's curve, projected so that it never decreases",
}
TERMS_BY_KEYWORD = {"design": DESIGNS, "estimand": ESTIMANDS, "options": OPTIONS}


def validate_term(keyword: str, value: object) -> str:
    valid_terms = TERMS_BY_KEYWORD[keyword]
    if isinstance(value, str) and value in valid_terms:
        return value
    for other_keyword, terms in TERMS_BY_KEYWORD.items():
        if other_keyword != keyword and str(value).lower() in terms:
            raise DataError(f"{value!r} is not a value of {keyword}=. Pass it as {other_keyword}=.")
    raise DataError(
        f"{keyword}= has no value {value!r}. The closest match is {find_closest_name(value, valid_terms)!r}; "
        f"valid values are {', '.join(valid_terms)}."
    )
