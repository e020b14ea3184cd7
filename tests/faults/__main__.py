"""Mutation testing: inject each deliberate fault into a copy of the package, and show the test that catches it.

A fault is caught when a test's assertion fails with it and the same test passes without it. The exit
status is 0 only if every fault is caught.
"""

import argparse
import sys
import textwrap
from functools import cache

from tests.faults.fault import Fault
from tests.faults.table import FAULTS, FAULTS_BY_CATEGORY
from tests.faults.trial import ERRORED, FAILED, PASSED, TrialResult, run_trial

CAUGHT = "caught"
run_control = cache(run_trial)


def evaluate_fault(fault: Fault) -> tuple[str, TrialResult]:
    """Return the verdict, and the trial that determined it."""
    try:
        result = run_trial(f"tests/{fault.test}", fault)
    except LookupError as error:
        return "STALE", TrialResult(ERRORED, message=str(error))
    if result.outcome != FAILED:
        return "SURVIVED" if result.outcome == PASSED else "CRASHED", result
    control = run_control(result.test)
    return (CAUGHT, result) if control.outcome == PASSED else ("CONTROL FAILS", control)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="the faults to try (default: all)")
    parser.add_argument("-v", "--verbose", action="store_true", help="show each failed assertion")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in FAULTS]:
        parser.error(f"no fault is named {unknown[0]!r}. Choose from: {', '.join(FAULTS)}")

    names = options.names or list(FAULTS)
    categories = {fault.name: category for category, faults in FAULTS_BY_CATEGORY.items() for fault in faults}
    widths = max(map(len, FAULTS)), max(map(len, FAULTS_BY_CATEGORY))

    def print_row(name: str, category: str, verdict: str, test: str) -> None:
        print(f"{name:{widths[0]}}  {category:{widths[1]}}  {verdict:12}  {test}", flush=True)

    print_row("fault", "category", "verdict", "first failing test")
    caught_count = 0
    for name in names:
        verdict, result = evaluate_fault(FAULTS[name])
        caught_count += verdict == CAUGHT
        print_row(name, categories[name], verdict, result.test.removeprefix("tests/"))
        if result.message and (options.verbose or verdict != CAUGHT):
            print("    " + textwrap.shorten(result.message, 300))
    print(f"{caught_count} of {len(names)} faults caught")
    return int(caught_count < len(names))


if __name__ == "__main__":
    sys.exit(main())
