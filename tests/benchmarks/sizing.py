"""Check the pass probabilities of `plan` and the type I error of the verdicts, by repeating a cheap study.

    python -m tests.benchmarks.sizing [REPEATS]

The repeats are the scenarios of one grid, whose parameter changes only the seed stream.
"""

import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from cleverly import evidence as ev
from cleverly.evidence.execution.replications import SeriesFitter, run_replications
from cleverly.evidence.r.session import RSession
from cleverly.evidence.rows import fill_truth
from cleverly.evidence.verdicts.judge import judge_cells
from cleverly.evidence.workspace import Workspace
from tests.evidence.helpers import WorkspaceFixture

STUDY_SOURCE = """
from cleverly import evidence as ev

def sample(rng, n, repeat=0):
    return rng.standard_normal()

def fit(data, shift=0.0, se=1.0):
    return ev.Estimate(data + shift, se)

study = ev.Study(
    laws=[ev.Sampler(sample, {"mean": 0})], subject=fit, n=1, seed=1, grid={"repeat": range(REPEATS)}, claims=[CLAIMS]
)
"""
TRUE_CLAIMS = "ev.Accuracy(replications=300), ev.Calibration(replications=1200), ev.BootstrapInterval(replications=400)"
# In each of these, the true value of the measure equals the margin.
BOUNDARY_CLAIMS = {
    "bias of 0.25 SD": "ev.Necessity('nothing', {'shift': 9}, at={'shift': 0.25}, replications=200)",
    "coverage of 0.90": "ev.BootstrapInterval(at={'se': 1.644854 / 1.959964}, replications=200)",
    "SE ratio of 0.93": "ev.Calibration(at={'se': 0.93}, se_ratio=(0.93, 9), coverage=(0, 1), replications=400)",
    "SE ratio of 0.93, at 2,400": (
        "ev.Calibration(at={'se': 0.93}, se_ratio=(0.93, 9), coverage=(0, 1), replications=2400)"
    ),
    "SE ratio of 1.07": "ev.Calibration(at={'se': 1.07}, se_ratio=(0.1, 1.07), coverage=(0, 1), replications=400)",
}


def write_study(fixture, claims, repeat_count):
    fixture.write("studies/mean.py", STUDY_SOURCE.replace("REPEATS", str(repeat_count)).replace("CLAIMS", claims))


def measure_pass_rates(fixture, claims, repeat_count):
    """Return the fraction of positive cells that pass, by family. The replications run in this process."""
    write_study(fixture, claims, repeat_count)
    workspace = Workspace.find(fixture.root)
    study = workspace.load_study("mean")
    cells = [cell for cell in study.cells if cell.role == "positive"]
    rows = {}
    for key in {cell.sources[0].key for cell in cells}:
        series = study.series[key]
        fitter, replications = SeriesFitter(series, RSession(workspace, [])), range(series.count)
        run_replications({0: fitter}, replications, lost_fits={}, progress=[0, 0])
        rows[key] = fill_truth(fitter.recorder.build_table(replications), series)
    pass_indicators = defaultdict(list)
    for result in judge_cells(cells, rows):
        pass_indicators[result.cell.family].append(result.verdict == "pass")
    return {family: sum(indicators) / len(indicators) for family, indicators in pass_indicators.items()}


def main(repeat_count, directory):
    fixture = WorkspaceFixture(directory).create()
    write_study(fixture, TRUE_CLAIMS, repeat_count=1)
    predicted_rates = ev.plan("mean", root=directory, quiet=True).cells.groupby("family")["chance"].first()
    for family, rate in measure_pass_rates(fixture, TRUE_CLAIMS, repeat_count).items():
        std_error = (rate * (1 - rate) / repeat_count) ** 0.5
        print(
            f"{family}: plan {predicted_rates[family]:.3f}, "
            f"passed {rate:.3f} (SE {std_error:.3f}) of {repeat_count} repeats"
        )
    for label, claim in BOUNDARY_CLAIMS.items():
        (rate,) = measure_pass_rates(fixture, claim, 10 * repeat_count).values()
        print(f"{label}: passed {rate:.4f} of {10 * repeat_count} repeats; the level allows 0.005")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(int(sys.argv[1]) if sys.argv[1:] else 200, Path(temporary_directory))
