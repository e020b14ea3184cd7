"""The public estimators. Each declares its options and the strategy that `fit_sequential` runs."""
