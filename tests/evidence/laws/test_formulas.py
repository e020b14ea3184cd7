"""`reading`, and the definitions of targets on a study's page."""

import pandas as pd
import pytest

from cleverly import evidence as ev
from cleverly.exceptions import DeclarationError

NODES = {"W": ev.Bernoulli(0.4), "A": ev.Bernoulli(lambda W: 0.3 + 0.4 * W)}


def test_reading_is_accepted_wherever_a_function_is():
    def build_law(when, otherwise, outcome, rule, group):
        targets = {"rule": ev.mean("Y", A=rule), "group": ev.mean("Y").given(group), "share": ev.share(group)}
        return ev.Law(**NODES, Y=ev.Normal(outcome, when=when, otherwise=otherwise), targets=targets)

    reference_law = build_law(
        lambda A: A == 1, lambda W: -W, lambda A, W, by=2.0: A - by * W, lambda W: 1 - W, lambda W: W == 1
    )
    reading_law = build_law(
        ev.reading(lambda x: x == 1, "A"),
        ev.reading(lambda x: -x, "W"),
        ev.reading(lambda x, y, unused=7, *, by=2.0: x - by * y, "A", "W"),
        ev.reading(lambda x, repeated_x: 1 - x * repeated_x, "W", "W"),
        ev.reading(lambda x: x == 1, "W"),
    )
    assert reading_law.parameters == {"by": 2.0}
    pd.testing.assert_frame_equal(reading_law.at(by=3).sample(50, 1), reference_law.at(by=3).sample(50, 1))
    truths = [reading_law.at(by=3).truth(name).value for name in reading_law.targets]
    assert truths == pytest.approx([0.6 - 0.4, 0.7 * -2 - 0.3, 0.4])


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: ev.mean("Y").given(), "either as one function or as node values"),
        (lambda: ev.mean("Y").given(lambda W: W > 0, A=1), "not as both"),
        (lambda: ev.share(lambda W: W > 0, A=1), "not as both"),
        (lambda: ev.reading("W", abs), "a callable followed by node names"),
        (lambda: ev.Law(Y=ev.Normal(ev.reading(abs, "V")), targets={"mean": ev.mean("Y")}), "no node 'V'"),
    ],
)
def test_invalid_declaration_raises(declare, message):
    with pytest.raises(DeclarationError, match=message):
        declare()


treated, untreated = ev.mean("Y", A=1), ev.mean("Y", A=0)


@pytest.mark.parametrize(
    ("target", "definition"),
    [
        ((treated - untreated).given(A=1), "E[Y(A = 1) given A = 1] - E[Y(A = 0) given A = 1]"),
        (ev.odds(treated) / ev.odds(untreated), "odds(E[Y(A = 1)]) / odds(E[Y(A = 0)])"),
        ((1 - ev.mean("Y")) * ev.share(W=1), "(1 - E[Y]) * P(W = 1)"),
        (sum([treated, untreated]), "E[Y(A = 1)] + E[Y(A = 0)]"),
        (ev.mean("Y", W=1, A=1), "E[Y(W = A = 1)]"),
        (ev.mean("Y", W=ev.Bernoulli(0.5), A=ev.Tilt(2.0)), "E[Y(W ~ Bernoulli(0.5), A tilted by 2)]"),
        (ev.mean("Y", A=lambda W: 1 - W), "E[Y(A = 1 - W)]"),
    ],
)
def test_target_definition_is_formatted(target, definition):
    law = ev.Law(**NODES, Y=ev.Bernoulli(0.5), targets={"target": target})
    assert law.describe_targets(["target"]) == {"target": definition}
