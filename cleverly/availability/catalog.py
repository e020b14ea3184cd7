"""The requests that each method rejects. The tests fit every cell, and check this file against the outcome."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field


@dataclass(frozen=True)
class CapabilityRule:
    """Rejects a request that has any of `terms` and, if it is set, any of `combined_with`, unless it has `unless`."""

    terms: str  # separated by spaces, as is `combined_with`
    reason: str
    combined_with: str = ""
    unless: str = ""

    def rejects(self, request: Set[str]) -> bool:
        return (
            not request.isdisjoint(self.terms.split())
            and not (self.combined_with and request.isdisjoint(self.combined_with.split()))
            and self.unless not in request
        )


@dataclass(frozen=True)
class MethodCapabilities:
    name: str
    family: str  # methods with the same rules share a column of the capability table
    rules: tuple[CapabilityRule, ...]
    settings: Mapping[str, str] = field(default_factory=dict)  # the arguments that select it within its class
    has_interval: bool = True
    condition: str = ""  # the condition for an interval, or the reason that there is none
    interval_withheld_for: str = ""  # terms, separated by spaces

    @property
    def estimator(self) -> str:
        """The name of the estimator class."""
        return self.name.split()[0]


_EVENT_DESIGNS = "survival competing_risks point_survival point_competing_risks"
_LONGITUDINAL_DESIGNS = f"longitudinal repeated {_EVENT_DESIGNS}"
_NON_EVENT_DESIGNS = "point longitudinal repeated"
_NON_STATIC_INTERVENTIONS = "dose vector dynamic stochastic policy incremental"
_POPULATION_ESTIMANDS = "att atc ey_obs par paf"
_SUPPLIED_PREDICTIONS = "supplied_mechanism supplied_outcome"

_ONE_MECHANISM = CapabilityRule("known_mechanism", "a mechanism is known or estimated, not both", "supplied_mechanism")
_NO_REFIT = CapabilityRule(_SUPPLIED_PREDICTIONS, "supplied predictions cannot be refitted", "bootstrap")
_DOSE_NEEDS_POLICY = CapabilityRule(
    "dynamic stochastic incremental known_mechanism",
    "a continuous treatment takes only modified treatment policies, with an estimated density ratio",
    "dose",
)
_INCREMENTAL_NEEDS_IPSI = CapabilityRule(
    "incremental", "only IPSI accounts for estimating the propensity score that it tilts", unless="known_mechanism"
)
_NO_MECHANISM = CapabilityRule("known_mechanism supplied_mechanism", "it has no treatment mechanism")
_NO_POLICY = CapabilityRule("dose policy", "it takes no modified treatment policy")
_NO_MSM = CapabilityRule("msm", "it fits no working model")
_NOT_ISOTONIC = CapabilityRule("isotonic", "only LTMLE projects its curve")

_POINT_TREATMENT = (
    CapabilityRule(_LONGITUDINAL_DESIGNS, "it takes one treatment and one outcome"),
    CapabilityRule("rmst isotonic", "it has no curve over time"),
    _NO_MSM,
)
_MISSING_TREATMENT = CapabilityRule(
    f"{_POPULATION_ESTIMANDS} known_mechanism",
    "the treatment's missingness may depend on the treatment",
    "missing_treatment",
)
_ARMS_ONLY = CapabilityRule(_NON_STATIC_INTERVENTIONS, "it compares the fixed arms of one column")
_TMLE = (
    *_POINT_TREATMENT,
    CapabilityRule("incremental", "an odds tilt is fitted by IPSI, with the treatment as its one node"),
    _MISSING_TREATMENT,
    _ONE_MECHANISM,
    _NO_REFIT,
    _DOSE_NEEDS_POLICY,
    CapabilityRule(
        f"{_POPULATION_ESTIMANDS} strata missing_treatment {_SUPPLIED_PREDICTIONS}",
        "policies= does not take it",
        _NON_STATIC_INTERVENTIONS,
    ),
)
_BASELINE = (
    *_POINT_TREATMENT,
    _ARMS_ONLY,
    _MISSING_TREATMENT,
    CapabilityRule(_SUPPLIED_PREDICTIONS, "its sandwich variance needs the fitted models"),
    CapabilityRule("repeats", "it fits one cross-fitting split"),
)

_COLLABORATIVE = (
    CapabilityRule(_LONGITUDINAL_DESIGNS, "C-TMLE has no longitudinal derivation"),
    *_POINT_TREATMENT[1:],
    _ARMS_ONLY,
    CapabilityRule("known_mechanism supplied_mechanism", "it builds its own treatment mechanism"),
    _NO_REFIT,
)
_MARGINAL_MEANS_ONLY = (
    CapabilityRule(_POPULATION_ESTIMANDS, "it targets the arms' means in the whole population"),
    CapabilityRule("strata", "it fits one fluctuation for the whole sample"),
    CapabilityRule("missing_treatment", "its mechanism needs every treatment recorded"),
)
_NO_CLUSTERS = CapabilityRule("clusters", "no theory covers its mechanism under clustering")
_ADAPTIVE = (
    *_COLLABORATIVE,
    _NO_CLUSTERS,
    _MISSING_TREATMENT,
    CapabilityRule("att atc", "these need the propensity score given the covariates, which it does not estimate"),
)

_SEQUENTIAL = (
    CapabilityRule(_POPULATION_ESTIMANDS, "it targets the regimens' means in the whole population"),
    CapabilityRule("strata", "it fits one recursion for the whole sample"),
    CapabilityRule("missing_treatment", "it needs the treatment of every unit at risk"),
    CapabilityRule("supplied_outcome", "each regression's target depends on the next node's fit"),
    CapabilityRule("repeats", "it fits one cross-fitting split"),
    CapabilityRule("rmst", "a restricted mean needs an event", _NON_EVENT_DESIGNS),
    _ONE_MECHANISM,
    _NO_REFIT,
    _DOSE_NEEDS_POLICY,
)
_LTMLE = (
    *_SEQUENTIAL,
    _INCREMENTAL_NEEDS_IPSI,
    CapabilityRule("isotonic", "only a risk curve is monotone", _NON_EVENT_DESIGNS),
    CapabilityRule("isotonic", "a working model reports no curve to project", "msm"),
)
_HAZARD = (
    CapabilityRule(_NON_EVENT_DESIGNS, "a hazard needs an event"),
    CapabilityRule("survival competing_risks", "it needs a baseline treatment and baseline covariates alone"),
    *_SEQUENTIAL,
    _NO_POLICY,
    _NO_MSM,
    CapabilityRule("incremental", "it takes no intervention that depends on the propensity score"),
)
_UNTARGETED = (
    *_SEQUENTIAL,
    _NO_POLICY,
    _NO_MSM,
    _NOT_ISOTONIC,
    CapabilityRule("incremental", "it takes no odds tilt"),
)
_GLM_CONDITION = "with GLM learners"

METHODS = (
    MethodCapabilities("TMLE", "TMLE", _TMLE),
    *(
        MethodCapabilities(
            f"CTMLE {strategy}",
            "CTMLE selectors",
            (*_COLLABORATIVE, *_MARGINAL_MEANS_ONLY, _NO_CLUSTERS),
            {"strategy": strategy},
            has_interval=False,
            condition="no theory covers a selected mechanism",
        )
        for strategy in ("greedy", "ordered", "discrete", "lasso", "learners")
    ),
    MethodCapabilities(
        "CTMLE derivative", "CTMLE derivative", (*_COLLABORATIVE, *_MARGINAL_MEANS_ONLY), {"strategy": "derivative"}
    ),
    MethodCapabilities(
        "CTMLE oat",
        "CTMLE oat",
        _ADAPTIVE,
        {"strategy": "oat"},
        condition="with GLM learners, a bounded outcome, complete data and no strata",
        interval_withheld_for="missing_outcome missing_treatment strata supplied_outcome",
    ),
    MethodCapabilities("GComputation", "GComputation", (*_BASELINE, _NO_MECHANISM), condition=_GLM_CONDITION),
    MethodCapabilities("IPW", "IPW", _BASELINE, condition=_GLM_CONDITION),
    MethodCapabilities("LTMLE", "LTMLE", _LTMLE),
    MethodCapabilities("LTMLE hazard", "LTMLE hazard", _HAZARD, {"survival_model": "hazard"}),
    MethodCapabilities(
        "LTMLE one-step", "LTMLE hazard", _HAZARD, {"survival_model": "hazard", "targeting": "one_step"}
    ),
    MethodCapabilities("SDR", "SDR", (*_SEQUENTIAL, _INCREMENTAL_NEEDS_IPSI, _NOT_ISOTONIC)),
    MethodCapabilities("IPSI", "IPSI", (*_SEQUENTIAL, _NO_POLICY, _NOT_ISOTONIC)),
    MethodCapabilities(
        "SequentialGComputation", "SequentialGComputation", (*_UNTARGETED, _NO_MECHANISM), condition=_GLM_CONDITION
    ),
    MethodCapabilities(
        "SequentialIPW",
        "SequentialIPW",
        _UNTARGETED,
        condition=_GLM_CONDITION,
        interval_withheld_for="supplied_mechanism",
    ),
)
