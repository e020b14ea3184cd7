"""The interface to R: a pinned environment, and rpy2 in a child process."""
