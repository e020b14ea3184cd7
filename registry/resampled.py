"""The law of the bootstrap study, and claims about bootstrap intervals, which are stored as extra values."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from cleverly import evidence as ev

risk = {(arm, t): ev.mean(f"Y{t}", A=code) for arm, code in (("never", 0), ("always", 1)) for t in (1, 2)}
restricted_means = {arm: (risk[arm, 1] + risk[arm, 2]) * -1 + 3 for arm in ("never", "always")}
CURVES = {f"risk_regimen[{arm} @ t={t}]": target for (arm, t), target in risk.items()} | {
    f"ate_regimen[always vs never @ t={t}]": risk["always", t] - risk["never", t] for t in (1, 2)
}
DERIVED = {
    "rr_regimen[always vs never @ t=2]": risk["always", 2] / risk["never", 2],
    "rmst_regimen[always @ t=3]": restricted_means["always"],
    "rmst_regimen[always vs never @ t=3]": restricted_means["always"] - restricted_means["never"],
}

two_periods = ev.Law(
    "two periods",
    about="One confounded decision, and an event in either of two periods. Nobody is censored.",
    W=ev.Categorical([0.5, 0.5], ["high", "low"]),
    A=ev.Bernoulli(lambda W: 0.3 + 0.4 * (W == "high")),
    Y1=ev.Bernoulli(lambda W, A: expit(1.5 * (W == "high") - 0.6 * A - 2.0)),
    Y2=ev.Bernoulli(lambda W, A: expit(1.5 * (W == "high") - 0.6 * A - 1.8), when=lambda Y1: Y1 == 0, otherwise=1),
    targets=CURVES | DERIVED,
)

imbalance = ev.measures.average(
    "tail_imbalance",
    "share of intervals wholly below the truth, less that wholly above",
    lambda draws, *_: 1.0 * (draws.upper < 0) - (draws.lower > 0),
    needs="interval",
)


def compute_bca_distances(estimate):
    """Return the distances from the estimate to its BCa limits, on the scale of its standard error."""
    values = np.array([estimate.estimate, *estimate.bootstrap.bca])
    center, lower, upper = np.log(values) if estimate.scale == "log" else values
    return {"bca_below": center - lower, "bca_above": upper - center}


def with_bca(draws):
    lower, upper = draws.error - draws.extras["bca_below"], draws.error + draws.extras["bca_above"]
    return replace(draws, lower=lower, upper=upper, covered=(lower <= 0) & (upper >= 0))


def make_coverage_cells(source, label) -> Iterator[ev.Cell]:
    """The coverage floor, and the same interval cut to 0.7 of its length, which must fall below it."""
    transform = source.transform or (lambda draws: draws)
    yield ev.Cell([source], [ev.Clause(ev.measures.coverage, 0.90), ev.Clause(imbalance)], label)
    shortened = source.but(transform=lambda draws: transform(draws).altered(stretch=0.7))
    yield ev.Cell([shortened], [ev.Clause(ev.measures.coverage, 0.90, outside=True)], f"{label} times 0.7", "control")


@dataclass(frozen=True, kw_only=True)
class PercentileInterval(ev.Claim):
    """The percentile interval covers the truth. The control is shortened, and must not."""

    def cells(self, source):
        return make_coverage_cells(source, "percentile")


@dataclass(frozen=True, kw_only=True)
class BcaInterval(ev.Claim):
    """The BCa interval covers the truth. The control is shortened, and must not."""

    family = "BCa interval"

    def cells(self, source):
        return make_coverage_cells(source.but(extras=("bca_below", "bca_above"), transform=with_bca), "BCa")


@dataclass(frozen=True, kw_only=True)
class StudentisedBand(ev.Claim):
    """The bootstrap band covers all estimands at once. The control reads the Wald intervals jointly."""

    def scenario_cells(self, sources, comparators):
        estimand_label, band_sources = (
            f"all {len(sources)}",
            [source.but(extras=("critical_value",)) for source in sources],
        )
        yield ev.Cell(band_sources, [ev.Clause(ev.measures.band_coverage, 0.92, 0.98)], "band", estimand=estimand_label)
        pointwise_clause = ev.Clause(ev.measures.pointwise_coverage, 0.92, outside=True)
        yield ev.Cell(sources, [pointwise_clause], "pointwise", "control", estimand_label)


@dataclass(frozen=True, kw_only=True)
class NoCureForBias(ev.Claim):
    """A control: with the confounder ignored, the bootstrap repeats the bias and its interval misses."""

    def cells(self, source):
        yield ev.Cell([source], [ev.Clause(ev.measures.coverage, 0.90, outside=True)], "unadjusted", "control")
