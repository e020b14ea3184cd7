"""From regimen means to named estimates, result classes and diagnostics."""
