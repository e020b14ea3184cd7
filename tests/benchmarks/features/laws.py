"""True values, efficiency bounds and samples of a `Law`. Only sampling depends on the row count."""

from functools import partial

import numpy as np
from case import register_workload
from scipy.special import expit

register_law_workload = partial(register_workload, has_peer=False, uses_learners=False)


def make_confounded_law(is_continuous):
    from cleverly import evidence as ev

    return ev.Law(
        V=ev.Categorical([0.3, 0.4, 0.3]),
        W=ev.Normal() if is_continuous else ev.Categorical(np.full(10, 0.1)),
        A=ev.Bernoulli(lambda V, W: expit(V - 1 + W / 5)),
        L=ev.Normal(lambda W, A: W / 2 + A) if is_continuous else ev.Bernoulli(lambda W, A: expit(W / 9 - A)),
        B=ev.Bernoulli(lambda L, A: expit(L / 2 + A - 1)),
        Y=ev.Bernoulli(lambda V, W, L, B: expit(V / 2 + W / 5 - L / 2 + B - 1)),
        targets={"ate": ev.mean("Y", A=1, B=1) - ev.mean("Y", A=0, B=ev.Tilt(2))},
    )


@register_law_workload("law-truth-enumerated", method_name="truth", is_continuous=False)
@register_law_workload("law-truth-quadrature", method_name="truth", is_continuous=True)
@register_law_workload("law-bound", method_name="efficient_sd", is_continuous=True)
def prepare_derivation(case, method_name, is_continuous):
    law = make_confounded_law(is_continuous)
    return lambda: getattr(law, method_name)("ate")


@register_law_workload("law-sample")
def prepare_sampling(case):
    law = make_confounded_law(is_continuous=True)
    return lambda: law.sample(case.row_count, case.rng)
