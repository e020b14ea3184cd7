"""Operations on a fitted result: bands, diagnostics, sensitivity analyses, functionals and serialization."""

import tempfile
from functools import partial
from pathlib import Path

from case import POINT_OPTIONS, STATIC_REGIMENS, register_workload

TRUNCATION_BOUNDS = [0.01, 0.02, 0.05, 0.1]


def prepare_point_fit(case, has_missing_outcomes=False, **options):
    """Draw a point-treatment sample, and return the call that fits it."""
    frame, roles = case.draw_point_data()
    if has_missing_outcomes:
        frame["R"] = case.draw_bernoulli(1.5 + frame.W0 / 2)
        frame["Y"], roles["delta"] = frame.Y.where(frame.R == 1), "R"
    defaults = case.make_classifiers("outcome", "treatment", "missingness") | POINT_OPTIONS
    fit = partial(case.import_object("TMLE")(**defaults | options, n_folds=2).fit, frame, **roles)
    return (lambda: fit().single()) if case.is_peer else fit


def prepare_curve_fit(case, **options):
    """Draw a survival sample, and return the call that fits it."""
    frame, roles = case.draw_panel_data(4, "event")
    return partial(case.make_sequential_estimator("LTMLE", STATIC_REGIMENS, n_folds=2, **options).fit, frame, **roles)


@register_workload("band-point", uses_learners=False, prepare_fit=prepare_point_fit)
@register_workload("band-curve", uses_learners=False, prepare_fit=prepare_curve_fit)
def prepare_band(case, prepare_fit):
    """The peer computes its band during the fit, so the timed call includes the fit for both packages."""
    fit = prepare_fit(case, simultaneous=True)
    return lambda: getattr(fit(), "simultaneous" if case.is_peer else "band")


def register_query(name, query, peer_query=None, *, has_peer=True, prepare_fit=prepare_point_fit, **options):
    """Register a workload that times `query(result)`. The peer runs `peer_query` instead, if there is one."""

    @register_workload(name, has_peer=has_peer, uses_learners=False)
    def prepare_query(case):
        result = prepare_fit(case, **options)()
        return partial(peer_query if case.is_peer and peer_query else query, result)


def register_report(name, query, peer_query=None, **options):
    """Register a query that returns a report. The timed call includes the report's `to_frame()`."""

    def wrap_query(query):
        return lambda result: query(result).to_frame()

    register_query(name, wrap_query(query), wrap_query(peer_query or query), **options)


def run_serialization_round_trip(result):
    from cleverly import load

    with tempfile.TemporaryDirectory() as directory:
        result.save(path := Path(directory) / "result")
        return load(path)


register_report("diagnostic-support", lambda result: result.diagnostics.support())
register_report("diagnostic-scores", lambda result: result.diagnostics.score_equations())
register_report(
    "diagnostic-nuisances",
    lambda result: result.diagnostics.nuisance_fit(),
    peer_query=lambda result: result.diagnostics.nuisance_models(),
)
register_report("diagnostic-truncation", lambda result: result.diagnostics.truncation_curve(TRUNCATION_BOUNDS))
register_report("diagnostic-balance", lambda result: result.diagnostics.balance(), has_peer=False)
register_report("diagnostic-overlap", lambda result: result.diagnostics.overlap(), has_peer=False)
register_query("sensitivity-evalue", lambda result: result.sensitivity.evalue("ate"))
register_query(
    "sensitivity-omitted",
    lambda result: result.sensitivity.omitted_variable("ate").robustness_value_ci,
    peer_query=lambda result: result.sensitivity.omitted_confounding("ate"),
)
register_report(
    "sensitivity-missingness",
    lambda result: result.sensitivity.missingness_tilt([-1, -0.5, 0, 0.5, 1]),
    peer_query=lambda result: result.sensitivity.missingness([-1, -0.5, 0, 0.5, 1]),
    has_missing_outcomes=True,
)
register_query("sensitivity-tipping", lambda result: result.sensitivity.tipping_gamma(), has_missing_outcomes=True)
register_report(
    "sensitivity-placebo",
    lambda result: result.sensitivity.refute("placebo", draws=5),
    peer_query=lambda result: result.diagnostics.refute(tests=["placebo"], n_replicates=5),
)
register_query("result-summary", lambda result: result.summary())
register_query("result-save-load", run_serialization_round_trip)

register_curve_report = partial(register_report, prepare_fit=prepare_curve_fit)
register_curve_report("curve-support", lambda result: result.diagnostics.support())
register_curve_report("curve-scores", lambda result: result.diagnostics.score_equations())
register_curve_report("curve-nuisances", lambda result: result.diagnostics.nuisance_models())
register_curve_report("curve-truncation", lambda result: result.diagnostics.truncation_curve(TRUNCATION_BOUNDS))
register_query("curve-frame", lambda result: result.curve(), prepare_fit=prepare_curve_fit)
register_query("curve-rmst", lambda result: result.rmst("always", 4), prepare_fit=prepare_curve_fit)
