"""Run tests against a copy of the package, in a new process, and classify the first failure."""

import contextlib
import io
import multiprocessing
import os
import shutil
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.faults.fault import PACKAGE, ROOT, Fault

PASSED, FAILED, ERRORED = "passed", "failed", "errored"
LIBRARIES = ["pandas", "pytest", "scipy.optimize", "scipy.stats", "sklearn.linear_model"]  # imported once


class TrialResult(NamedTuple):
    """FAILED is a test's own assertion. Any other error is ERRORED, and does not count as detection."""

    outcome: str
    test: str = ""  # the first that did not pass
    message: str = ""


def run_trial(test: str, fault: Fault | None = None) -> TrialResult:
    """Run `test`, a pytest node, until its first failure. The checkout is never edited."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(LIBRARIES)
    with tempfile.TemporaryDirectory() as directory, ProcessPoolExecutor(1, context) as executor:
        package_copy = Path(directory, PACKAGE.name).resolve()
        shutil.copytree(PACKAGE, package_copy, ignore=shutil.ignore_patterns("*.pyc"))  # the compiled solver comes too
        if fault is not None:
            (package_copy / fault.file).write_text(fault.apply_to_source(), encoding="utf-8")
        return executor.submit(_run_pytest, test, package_copy).result()


def _run_pytest(test: str, package_copy: Path) -> TrialResult:
    os.chdir(ROOT)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(package_copy.parent))
    import cleverly  # now, because pytest puts the checkout first on the path

    if Path(cleverly.__file__).parent != package_copy:
        return TrialResult(ERRORED, test, f"cleverly came from {cleverly.__file__}, and not from the copy")
    collector, output = _ResultCollector(package_copy), io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        status = pytest.main([test, "-x", "-q", "--tb=no", "-p", "no:cacheprovider"], plugins=[collector])
    if collector.failure is not None:
        return collector.failure
    return (
        TrialResult(PASSED)
        if status == 0 and collector.passed_count
        else TrialResult(ERRORED, test, output.getvalue().strip())
    )


class _ResultCollector:
    """A pytest plugin that counts the passes and keeps the first failure."""

    def __init__(self, package_copy: Path) -> None:
        self.package_copy, self.passed_count = package_copy, 0
        self.failure: TrialResult | None = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item, call):
        report = yield
        self.passed_count += report.passed and call.when == "call"
        if report.failed and self.failure is None:
            asserted = call.when == "call" and call.excinfo and self._is_test_assertion(call.excinfo.value)
            message = call.excinfo.exconly() if call.excinfo else report.longreprtext
            self.failure = TrialResult(FAILED if asserted else ERRORED, item.nodeid, message)
        return report

    def _is_test_assertion(self, error: BaseException) -> bool:
        """`pytest.warns` fails on top of a crash too, so no error in the chain may come through the package."""
        frames = traceback.extract_tb(error.__traceback__)
        return (
            isinstance(error, AssertionError | pytest.fail.Exception)
            and not any(Path(frame.filename).is_relative_to(self.package_copy) for frame in frames)
            and (error.__context__ is None or self._is_test_assertion(error.__context__))
        )
