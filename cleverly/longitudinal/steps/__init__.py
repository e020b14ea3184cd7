"""The algorithms that estimate regimen means from a `Problem`, one module for each."""
