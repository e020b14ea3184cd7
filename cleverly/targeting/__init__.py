"""The targeting step, and the bounds on its offset and on its clever covariate's denominator."""

from cleverly.targeting.bounds import choose_alpha, compute_logit_offset, read_g_bounds
from cleverly.targeting.fluctuation import fluctuate, get_constant_value

__all__ = ["choose_alpha", "compute_logit_offset", "fluctuate", "get_constant_value", "read_g_bounds"]
