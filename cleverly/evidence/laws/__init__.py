"""Laws (data-generating processes), and the samples, true values, oracles and efficiency bounds derived from them."""
