"""Claims: the properties that a study checks. Each expands into cells, including its controls."""
