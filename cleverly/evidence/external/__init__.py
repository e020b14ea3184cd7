"""Replication rows that were produced outside the harness, in the formats that R, pandas and spreadsheets write."""
