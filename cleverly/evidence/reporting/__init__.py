"""Markdown pages, SVG figures and verdict records. Each is a pure function of the declaration and the rows."""
