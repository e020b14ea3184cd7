"""Fit replications in parallel.

The driver (`dispatch`) submits batches to Dask workers. Each `worker` passes a batch to a child process that it can
kill (`fitter`), which loads the study from a snapshot of the workspace and runs the `replications`.
"""
