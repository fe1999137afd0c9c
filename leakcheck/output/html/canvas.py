"""Chart primitives, which reports/charts.html renders as SVG.

An x coordinate runs from 0 to `CHART_WIDTH` and scales with the page. A y coordinate is in pixels. A chart therefore
fills any width, and its text keeps its size on a phone.
"""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from msgspec import Struct, field

from leakcheck.core.grids import MAX_MAGNITUDE

CHART_WIDTH = 1000
LINE_HEIGHT = 14
MAX_SERIES = 6


class ChartBox(NamedTuple):
    """A rectangle. `style` holds its CSS classes."""

    style: str
    x: float
    y: float
    width: float
    height: float
    tooltip: str = ""


class ChartLabel(NamedTuple):
    """A text element. `x_offset` moves it to the right, in pixels."""

    style: str
    x: float
    y: float
    text: str
    x_offset: int = 0


class LinearScale(Struct, frozen=True):
    """Maps `low` to `start` and `high` to `end`, and clips values outside that range."""

    low: float
    high: float
    start: float = 0
    end: float = CHART_WIDTH

    def __call__(self, value: float) -> float:
        fraction = (value - self.low) / (self.high - self.low) if self.high > self.low else 0.5
        return self.start + min(max(fraction, 0), 1) * (self.end - self.start)


class Chart(Struct):
    """Boxes, paths and labels, drawn in that order. The margins hold labels, and are in pixels."""

    description: str
    height: float = 0
    left_margin: float = 0
    right_margin: float = 0
    boxes: list[ChartBox] = field(default_factory=list)
    # SVG path data, by style.
    paths: dict[str, str] = field(default_factory=dict)
    labels: list[ChartLabel] = field(default_factory=list)
    # The name of each style that has no label inside the chart.
    legend: dict[str, str] = field(default_factory=dict)
    # Collapsed lists of what the chart truncates or omits, by label.
    text_lists: dict[str, list[str]] = field(default_factory=dict)
    caption: str = ""

    def draw_box(self, style: str, left: float, right: float, top: float, height: float, tooltip: str = "") -> None:
        """Add a rectangle between the x coordinates `left` and `right`, in either order."""
        self.boxes.append(ChartBox(style, min(left, right), top, abs(right - left), height, tooltip))

    def draw_line(self, style: str, *points: tuple[float, float]) -> None:
        """Add a polyline. A single point is drawn as a dot."""
        coordinates = " ".join(f"{x:.0f},{y:.4g}" for x, y in ((x, round(y, 1)) for x, y in points))
        self.paths[style] = f"{self.paths.get(style, '')}M{coordinates}{'h0.01' if len(points) == 1 else ''}"

    def draw_steps(self, style: str, points: Sequence[tuple[float, float]]) -> None:
        """Add a polyline of horizontal and vertical segments, in under half the bytes of `draw_line`."""
        rounded = [(round(x), round(y)) for x, y in points]
        commands = (
            f"{f'H{x}' if x != previous_x else ''}{f'V{y}' if y != previous_y else ''}"
            for (previous_x, previous_y), (x, y) in pairwise(rounded)
        )
        self.paths[style] = f"{self.paths.get(style, '')}M{rounded[0][0]},{rounded[0][1]}{''.join(commands)}"

    def add_left_label(self, y: float, text: str, style: str = "") -> None:
        """Add a right-aligned label in the left margin, and widen the margin to fit it."""
        self.labels.append(ChartLabel(f"end {style}", 0, y, text, -8))
        self.left_margin = max(self.left_margin, 8 + estimate_text_width(text))

    def add_right_label(self, x: float, y: float, text: str, style: str = "") -> None:
        """Add a label to the right of `x`, and widen the right margin to fit it."""
        self.labels.append(ChartLabel(style, x, y, text, 6))
        self.widen_right_margin(x, 6 + estimate_text_width(text))

    def widen_right_margin(self, x: float, pixels: float) -> None:
        """Widen the right margin to fit content that extends `pixels` to the right of `x`."""
        # On the narrowest chart, one x unit is about a sixth of a pixel.
        self.right_margin = max(self.right_margin, pixels - (CHART_WIDTH - x) / 6)

    def add_series_labels(self, labels: Iterable[tuple[float, str, str]]) -> None:
        """Add each (y, text, style) in the right margin, moving a label down if it would overlap another."""
        label_y = -float("inf")
        for y, text, style in sorted(labels):
            label_y = max(y, label_y + LINE_HEIGHT)
            self.add_right_label(CHART_WIDTH, label_y, text, style)


def align_margins(*charts: Chart) -> None:
    """Give `charts`, which share an x axis, the same margins."""
    left, right = max(chart.left_margin for chart in charts), max(chart.right_margin for chart in charts)
    for chart in charts:
        chart.left_margin, chart.right_margin = left, right


def estimate_text_width(text: str) -> float:
    """Return a width in pixels that suffices for most fonts. Capitals are wide, and CJK characters wider."""
    return sum(
        12 if character >= "\u2e80" else 8.6 if character.isupper() or character in "%mw…" else 6.2
        for character in text
    )


def truncate_to_width(text: str, pixels: float) -> str:
    """Truncate `text` to about `pixels` wide."""
    fitting_length = sum(width <= pixels for width in accumulate(map(estimate_text_width, text[: int(pixels)])))
    return truncate_text(text, fitting_length)


def is_drawable(*values: float | None) -> bool:
    """Return whether all `values` are below `MAX_MAGNITUDE`. A NaN that was cached is decoded as None."""
    return all(value is not None and abs(value) < MAX_MAGNITUDE for value in values)


def truncate_text(text: str, max_length: int) -> str:
    """Truncate `text` to `max_length` characters, including the ellipsis."""
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def assign_series_styles(names: Iterable[str]) -> dict[str, str]:
    """Return a style for each name. A split always has its own, and other series cycle through the rest."""
    names = list(names)
    split_styles = ("train", "test", "deploy", "validation")
    free_styles = [style for style in split_styles if style not in names] or list(split_styles)
    other_names = [name for name in names if name not in split_styles]
    return {
        name: name if name in split_styles else free_styles[other_names.index(name) % len(free_styles)]
        for name in names
    }
