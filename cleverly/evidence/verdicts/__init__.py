"""Measures, Monte Carlo intervals and verdicts. Each is a pure function of the replication rows."""
