"""Small-multiple plots as SVG. Unlike a plotting library's output, the bytes depend only on the data.

The gate relies on that to compare the published figures with regenerated ones.
"""

import math
import textwrap
from collections.abc import Iterable, Sequence
from html import escape

import numpy as np

from cleverly.evidence.reporting.terminal import sanitize_text

type Values = Sequence[float] | np.ndarray
type Limits = tuple[float, float]

FIGURE_WIDTH = 900
BLUE, RED, ORANGE, BLACK, GREY, LIGHT_GREEN = "#0072b2", "#c1121f", "#e69f00", "#24292f", "#8c959f", "#dcf2e3"
PALETTE = (BLUE, RED, "#009e73", "#cc79a7", ORANGE, "#56b4e9")  # after Okabe and Ito's colour-blind-safe palette


def compute_axis_limits(values: Iterable[float]) -> Limits:
    """Return the range of the finite values, with padding."""
    finite = [value for value in values if math.isfinite(value)] or [0.0]
    padding = (max(finite) - min(finite)) * 0.08 or abs(finite[0]) * 0.1 or 1.0
    return min(finite) - padding, max(finite) + padding


class Panel:
    """One plot in a figure with `column_count` plots per row. Drawing methods take and clip data coordinates."""

    def __init__(
        self, titles: Sequence[str], x_limits: Limits, y_limits: Limits, column_count: int, height: int
    ) -> None:
        self.x_limits, self.y_limits = x_limits, y_limits
        self.width, self.height = FIGURE_WIDTH // column_count, height
        self.left, self.right = 14.0, self.width - 14.0
        self.top, self.bottom = 8.0 + 14 * len(titles), height - 26.0
        self.titles, self.elements = titles, list[str]()

    def draw_y_axis(self, ticks: Values | None = None, log_scale: bool = False) -> None:
        """Draw the tick labels. Call this before any other drawing method, because it narrows the plot area."""
        self.left = 52.0
        for tick in _choose_ticks(*self.y_limits) if ticks is None else ticks:
            label = f"{math.exp(tick) if log_scale else tick:z.3g}"
            self._add_text(self.left - 4, self._to_pixel_y(tick) + 3, label, "end")

    def draw_x_axis(self, ticks: Values | None = None, log_scale: bool = False) -> None:
        for tick in _choose_ticks(*self.x_limits) if ticks is None else ticks:
            x = self._to_pixel_x(tick)
            self.elements.append(f'<path d="M{x:.1f} {self.bottom:.0f}v3" stroke="{GREY}"/>')
            self._add_text(x, self.bottom + 14, f"{math.exp(tick) if log_scale else tick:z.6g}", "middle")

    def fill_x_range(self, low: float, high: float) -> None:
        left, right = self._to_pixel_x(low), self._to_pixel_x(high)
        path = f"M{left:.1f} {self.top:.0f}H{right:.1f}V{self.bottom:.0f}H{left:.1f}z"
        self.elements.append(f'<path d="{path}" fill="{LIGHT_GREEN}"/>')

    def draw_segments(self, x_starts: Values, x_ends: Values, y_values: Values, colour: str, width: float) -> None:
        """Draw horizontal segments. A segment of zero length appears as a dot."""
        segments = (
            f"M{self._to_pixel_x(start):.1f} {self._to_pixel_y(y):.1f}H{self._to_pixel_x(end):.1f}"
            for start, end, y in zip(x_starts, x_ends, y_values, strict=True)
        )
        self._add_path("".join(segments), colour, width, 'stroke-linecap="round"')

    def draw_line(self, x_values: Values, y_values: Values, colour: str, dashed: bool = False) -> None:
        points = (
            f"{self._to_pixel_x(x):.1f} {self._to_pixel_y(y):.1f}"
            for x, y in zip(x_values, y_values, strict=True)
            if math.isfinite(y)
        )
        if path := "L".join(points):
            self._add_path(f"M{path}", colour, 1 if dashed else 1.6, 'stroke-dasharray="4 3"' if dashed else "")

    def draw_label(self, x: float, y: float, text: str, colour: str = BLACK) -> None:
        self._add_text(self._to_pixel_x(x), self._to_pixel_y(y), text, "start", f' fill="{colour}"')

    def to_svg(self) -> str:
        titles, max_length = [], int((self.width - 20) / 6.2)
        for index, title in enumerate(map(sanitize_text, self.titles)):
            weight = "" if index else ' font-weight="600"'
            text = title if len(title) <= max_length else title[: max_length - 1] + "…"
            titles.append(f'<text x="14" y="{15 + 14 * index}" font-size="11"{weight}>{escape(text)}</text>')
        border = f"M{self.left:.0f} {self.top:.0f}H{self.right:.0f}V{self.bottom:.0f}H{self.left:.0f}z"
        return "\n".join([*titles, *self.elements, f'<path d="{border}" fill="none" stroke="#d0d7de"/>'])

    def _add_path(self, path: str, colour: str, width: float, style: str) -> None:
        if path:
            self.elements.append(f'<path d="{path}" fill="none" stroke="{colour}" stroke-width="{width:.2g}" {style}/>')

    def _add_text(self, x: float, y: float, text: str, anchor: str, style: str = "") -> None:
        content = escape(sanitize_text(text))
        self.elements.append(f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"{style}>{content}</text>')

    def _to_pixel_x(self, value: float) -> float:
        return self.left + _scale_to_unit_interval(value, *self.x_limits) * (self.right - self.left)

    def _to_pixel_y(self, value: float) -> float:
        return self.bottom - _scale_to_unit_interval(value, *self.y_limits) * (self.bottom - self.top)


def render_figure(panels: Sequence[Panel], caption: str) -> bytes:
    """Lay out the panels in rows below a caption. The background is white, so that it is legible on a dark page."""
    lines = textwrap.wrap(sanitize_text(caption), 135)
    elements = [
        f'<text x="14" y="{18 + 15 * row}" font-size="12">{escape(line)}</text>' for row, line in enumerate(lines)
    ]
    x, y = 0, 12 + 15 * len(lines)
    for panel in panels:
        if x + panel.width > FIGURE_WIDTH:
            x, y = 0, y + panel.height
        elements.append(f'<g transform="translate({x} {y})">\n{panel.to_svg()}\n</g>')
        x += panel.width
    width, height = FIGURE_WIDTH, y + panels[-1].height
    root_tag = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        f'font-family="Helvetica, Arial, sans-serif" font-size="10" fill="{BLACK}">'
    )
    return "\n".join([root_tag, '<rect width="100%" height="100%" fill="#fff"/>', *elements, "</svg>\n"]).encode()


def _scale_to_unit_interval(value: float, low: float, high: float) -> float:
    return 0.0 if math.isnan(value) else min(max((value - low) / (high - low), 0.0), 1.0)


def _choose_ticks(low: float, high: float) -> list[float]:
    """Return at most six ticks at multiples of 1, 2 or 5 times a power of ten."""
    magnitude = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(magnitude * factor for factor in (1, 2, 5, 10) if (high - low) / (magnitude * factor) <= 5)
    return [multiple * step for multiple in range(math.ceil(low / step), math.floor(high / step) + 1)]
