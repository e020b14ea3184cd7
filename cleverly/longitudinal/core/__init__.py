"""What every sequential estimator shares: regimen paths, nuisance models and the backward sweep."""
