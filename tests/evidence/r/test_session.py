import ast
import contextlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cleverly import evidence as ev
from cleverly.evidence.r.environment import BASE_PACKAGES
from cleverly.evidence.r.session import RError, RSession, RUnavailableError, compute_digest, encode_value
from cleverly.evidence.storage.freshness import DIGEST_TOLERANCE
from cleverly.evidence.workspace import Workspace
from tests.evidence.helpers import REPOSITORY_ROOT

SPECIAL_CHARACTERS = '"); quit() # `é` \\ \n'
R_KEY = ("normal, n=100", "R mean")


@pytest.fixture(scope="module")
def call_r():
    with contextlib.closing(RSession(Workspace.find(REPOSITORY_ROOT), [])) as session:

        def call_function(body, seed=1, packages=(), **arguments):
            key = session.load_function(f"f <- function(...) with(list(...), {{{body}}})", "f", dict(packages))
            return session.call_function(key, encode_value(arguments), seed)

        yield call_function


def test_values_convert_to_the_expected_r_types(call_r):
    frame = pd.DataFrame(
        {
            "x": [0.1, np.nan, np.inf],
            "k": pd.array([1, None, 3], "Int64"),
            "b": [True, False, True],
            "level": pd.Categorical([30, 10, None], [30, 10]),
            SPECIAL_CHARACTERS: ["b", SPECIAL_CHARACTERS, None],
        }
    )
    body = """
        stopifnot(is.data.frame(d), identical(d$x, c(0.1, NA, Inf)), identical(d$k, c(1L, NA, 3L)),
                  identical(d$b, c(TRUE, FALSE, TRUE)), identical(d$level, factor(c(30, 10, NA), c(30, 10))),
                  identical(m, rbind(1:3, 4:6)), is.null(none), names(d)[5] == text, d[[5]][2] == text)
        data.frame(estimand = text, estimate = 1 / 3, std_error = NA, status = "fine")
    """
    record = call_r(body, d=frame, m=np.arange(1, 7).reshape(2, 3), none=None, text=SPECIAL_CHARACTERS)[
        SPECIAL_CHARACTERS
    ]
    assert (record["estimate"], np.isnan(record["std_error"]), record["status"]) == (1 / 3, True, "fine")


def test_each_call_is_seeded_independently_of_the_last(call_r):
    first = call_r("list(u = runif(1))", seed=5)
    call_r('RNGkind("Wichmann-Hill"); set.seed(1); list(u = 1)')
    assert call_r("list(u = runif(1))", seed=5) == first != call_r("list(u = runif(1))", seed=6)


def test_an_r_error_carries_its_call_stack(call_r):
    with pytest.raises(RError, match="adapter error") as error_info:
        call_r('inner <- function() stop("adapter error"); inner()')
    assert "inner()" in error_info.value.__notes__[0]


def test_another_package_version_is_unavailable(call_r):
    with pytest.raises(RUnavailableError, match=r"requires the R package tmle 0\.1, and this R has 2\.1\.1"):
        call_r("1", packages={"tmle": "0.1"})


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.integers(0, 999), st.integers(-9, 9))
def test_the_digest_detects_every_change_above_rounding_error(seed, power):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"big": rng.normal(size=300) * 10.0**power, "a": rng.integers(0, 2, 300)})

    def has_changed(other):
        return abs(compute_digest(encode_value(other)) - compute_digest(encode_value(frame))) > DIGEST_TOLERANCE

    assert not has_changed(frame.assign(big=np.nextafter(frame.big, np.inf)))
    assert has_changed(frame.assign(big=frame.big * (1 + 1e-6)))
    assert has_changed(frame.assign(a=frame.a.mask(frame.index == seed % 300, 1 - frame.a)))
    assert has_changed(frame.assign(big=frame.big.mask(frame.index == seed % 300)))
    assert has_changed(frame[::-1])
    assert has_changed(frame.rename(columns={"a": "b"}))


def test_each_kind_of_r_failure_affects_one_replication(r_workspace):
    r_workspace.edit("replications=1000", "replications=60")
    r_workspace.run()
    expected_rows = r_workspace.read_rows().query("implementation == 'R mean'").set_index("replication")
    failures = {21: "repeat {}", 30: 'quit("no")', 40: "tools::pskill(Sys.getpid(), 11)", 50: 'stop("adapter error")'}
    lines = [
        f"if (abs(mean(data) - {float(expected_rows.estimate[index])!r}) < 1e-13) {code}"
        for index, code in failures.items()
    ]
    r_workspace.edit("{\n", "{\n" + "\n".join(lines) + "\n", "canonical/mean.R")
    r_workspace.edit("seed=1", "seed=1, time_limit=2")
    assert r_workspace.run().fit_counts == {R_KEY: 60}
    rows = r_workspace.read_rows().query("implementation == 'R mean'").set_index("replication")
    assert rows.error.dropna().to_dict() == {
        21: "no result within the time limit of 2 s",
        30: "R quit or crashed",
        40: "R quit or crashed",
        50: "RError: adapter error",
    }
    pd.testing.assert_series_equal(rows.estimate.drop(list(failures)), expected_rows.estimate.drop(list(failures)))


def test_without_r_only_invalidated_rows_are_pending(r_workspace, monkeypatch, tmp_path):
    assert r_workspace.run().status == 0
    assert "refitting in R" in r_workspace.gate()["mean"].notes[-1]
    monkeypatch.setenv("CLEVERLY_R_PYTHON", "absent")
    r_workspace.edit("# the estimate", "# an estimate", "mylib.py")
    assert r_workspace.gate().status == r_workspace.run().status == r_workspace.run(out=tmp_path / "out").status == 0

    r_workspace.edit("size=n", "scale=2, size=n")
    assert "the input to R" in " ".join(r_workspace.gate()["mean"].errors)
    outcome = r_workspace.run()
    assert [verdict.verdict for verdict in outcome.verdicts] == ["pending", "pass", "pending"]
    assert "cleverly r install" in outcome.notes[-1]
    assert r_workspace.gate().status == 1

    monkeypatch.delenv("CLEVERLY_R_PYTHON")
    outcome = r_workspace.run()
    assert (outcome.status, outcome.fit_counts) == (0, {R_KEY: 1000})


def test_an_r_subject_receives_its_settings(r_workspace, tmp_path):
    r_workspace.edit("function(data)", "function(data, shift)", "canonical/mean.R")
    r_workspace.edit("mean(data),", "mean(data) + shift,", "canonical/mean.R")
    r_workspace.edit("subject=fit", 'subject=ev.RFunction("mean.R", settings={"shift": 0})')
    r_workspace.edit('[ev.RFunction("mean.R")], claims=[', '[fit], claims=[ev.Necessity("care", {"shift": 1}), ')
    assert r_workspace.run().status == 0
    assert "matches the stored row" in ev.replay("mean", 3, scenario="shift=1", root=r_workspace.root).note
    data = ev.replay("mean", 3, scenario="shift=1", export=tmp_path / "sent.rds", root=r_workspace.root).data
    with contextlib.closing(RSession(Workspace.find(REPOSITORY_ROOT), [])) as session:
        key = session.load_function(
            "f <- function(path) { x <- readRDS(path); list(v = c(x[[1]][1], x$shift)) }", "f", {}
        )
        assert session.call_function(key, encode_value({"path": str(tmp_path / "sent.rds")}), 0) == {
            "v": {"estimate": data[0], "std_error": 1}
        }


def test_the_host_uses_only_the_syntax_of_the_pinned_python():
    (version,) = (package.removeprefix("python=") for package in BASE_PACKAGES if package.startswith("python="))
    source = (REPOSITORY_ROOT / "cleverly/evidence/r/host.py").read_text()
    assert ast.parse(source, feature_version=tuple(map(int, version.split(".")))).body
