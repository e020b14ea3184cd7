"""Time this package against R, on the same sample and with the same GLMs, in CPU milliseconds.

    python -m tests.benchmarks.beside_r [--rows 1000 8000]

It requires an `Rscript` with lmtp, npcausal and survtmle installed.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from cleverly import LTMLE, SDR
from cleverly.interventions import Shift
from cleverly.learners import GLM
from registry import hazards, sequential, tilts, working_models

TIMER_SOURCE = """
data <- read.csv(commandArgs(TRUE))
invisible(suppressWarnings(run_fit(head(data, 300))))
cat("", 1000 * sum(system.time(suppressWarnings(run_fit(data)))[1:2]))
"""
# lmtp's super learner has one member, and the minimum number of inner folds.
LMTP_SOURCE = """
suppressMessages(library(SuperLearner))
control <- lmtp::lmtp_control(.trim = 1, .learners_outcome_folds = 2, .learners_trt_folds = 2)
fit_lmtp <- function(...) lmtp::lmtp_METHOD(
  ..., learners_outcome = "SL.glm", learners_trt = "SL.glm", folds = 5, control = control)
"""
SHIFT_SOURCE = """
run_fit <- function(data) fit_lmtp(data, paste0("A", 1:3), "Y", paste0("W", 0:3), as.list(paste0("L", 1:3)),
  shift = function(data, treatment) data[[treatment]] + 0.3, mtp = TRUE, outcome_type = "continuous")
"""
# lmtp has no marginal structural model, so it fits only the means of the four regimens.
FOUR_REGIMENS_SOURCE = """
run_fit <- function(data) for (first_arm in 0:1) for (second_arm in 0:1) fit_lmtp(
  data, c("A1", "A2"), "Y", baseline = "L1", time_vary = list(NULL, "L2"), cens = c("C1", "C2"),
  shifted = transform(data, A1 = first_arm, A2 = 0 * A2 + second_arm, C1 = 1, C2 = 1), mtp = FALSE)
"""
NPCAUSAL_SOURCE = """
source("canonical/npcausal.R")
run_fit <- function(data) fit(data, rep(1:2, length.out = nrow(data)), c(1, 0.5, 2, 4), 1:4)
"""
SURVTMLE_SOURCE = 'source("canonical/survtmle.R"); run_fit <- function(data) fit(data, SETTING)'
# At its default tolerance, survtmle usually skips the targeting step.
SURVTMLE_SETTINGS = {"default": "tol = 1 / sqrt(nrow(data))", "made to target": "sweeps = 2"}


def draw_dose_data(row_count, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(row_count, 4))).add_prefix("W")
    dose = frame["W0"]
    for node in (1, 2, 3):
        frame[f"L{node}"] = rng.normal(0.5 * dose)
        frame[f"A{node}"] = dose = rng.normal(0.4 * frame[f"L{node}"])
    return frame.assign(Y=rng.normal(frame["W1"] + frame["L3"] + dose))


def make_shift_fit(estimator_class):
    learners = dict.fromkeys(("outcome_learner", "pseudo_learner"), GLM("gaussian"))
    estimator = estimator_class([Shift(0.3)], **learners, treatment_learner=GLM(), ratio="classifier", n_folds=5)
    roles = {"outcome": "Y", "treatment": ["A1", "A2", "A3"], "time_varying": ["L1", "L2", "L3"]}
    return lambda data: estimator.fit(data, **roles, baseline=list(data)[:4], continuous_treatment=True).to_frame()


def make_msm_fit(estimator_class):
    options = {"msm": working_models.MODELS[working_models.logit_dose.name], "pseudo_learner": GLM("gaussian")}
    estimator = sequential.make_estimator(working_models.REGIMENS, kind=estimator_class, n_folds=5, **options)
    return lambda data: estimator.fit(data, **working_models.get_roles_with_baseline(data)).to_frame()


def fit_ipsi(data):
    """Fit the effect curve with 10,000 multiplier draws, the number that npcausal always uses."""
    roles = sequential.get_roles(data) | {"censoring": None}
    return tilts.make_estimator(tilts.GRID, n_multiplier=10_000).fit(data, **roles).effect_curve()


def fit_hazard_tmle(data):
    return hazards.make_estimator(horizons=[3]).fit(data, **hazards.get_roles(data)).to_frame()


def iter_comparisons():
    """Yield the title, sampler, Python fit function and R source of each comparison."""
    for estimator_class, lmtp_method in ((LTMLE, "tmle"), (SDR, "sdr")):
        name, lmtp_source = estimator_class.__name__, LMTP_SOURCE.replace("METHOD", lmtp_method)
        shift_fit, msm_fit = make_shift_fit(estimator_class), make_msm_fit(estimator_class)
        yield f"`{name}`, a shift at three nodes; lmtp", draw_dose_data, shift_fit, lmtp_source + SHIFT_SOURCE
        yield f"`{name}`, an MSM; lmtp", working_models.logit_dose.sample, msm_fit, lmtp_source + FOUR_REGIMENS_SOURCE
    yield "`IPSI` with its band; npcausal", tilts.complete.sample, fit_ipsi, NPCAUSAL_SOURCE
    for law in (hazards.one_cause, hazards.two_causes):
        for mode, setting in SURVTMLE_SETTINGS.items():
            r_source = SURVTMLE_SOURCE.replace("SETTING", setting)
            yield f"hazards, {law.name}; survtmle, {mode}", law.sample, fit_hazard_tmle, r_source


def measure_python_milliseconds(fit, data):
    durations = []
    for _ in range(7):
        start_time = time.process_time()
        fit(data)
        durations.append(time.process_time() - start_time)
    return 1000 * np.median(durations)


def measure_r_milliseconds(r_source, data):
    with tempfile.TemporaryDirectory() as directory:
        data_path, script_path = Path(directory, "sample.csv"), Path(directory, "timer.R")
        data.to_csv(data_path, index=False)
        script_path.write_text(r_source + TIMER_SOURCE)
        return float(subprocess.check_output(["Rscript", script_path, data_path], text=True).split()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 8000])
    row_counts = parser.parse_args().rows
    print("| fit |", " | ".join(f"{row_count:,} rows" for row_count in row_counts), "|")
    print("|" + " --- |" * (len(row_counts) + 1))
    with threadpool_limits(1):
        for title, draw_sample, fit, r_source in iter_comparisons():
            cells = []
            for row_count in row_counts:
                data = draw_sample(row_count, 0)
                python_milliseconds = measure_python_milliseconds(fit, data)
                speedup = measure_r_milliseconds(r_source, data) / python_milliseconds
                cells.append(f"{python_milliseconds:.1f} ({speedup:,.0f}x)")
            print(f"| {title} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
