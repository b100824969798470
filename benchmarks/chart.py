"""The contenders side by side, as SVG."""

import textwrap
from collections.abc import Iterator
from html import escape

from benchmarks.bench import CONTENDERS
from benchmarks.results import Results, spell

_PANELS = {
    "per_s": ("Verdicts a second", "higher is better"),
    "cpu_us": ("CPU µs a verdict", "lower is better"),
    "p50_ms": ("Latency p50, ms", "at 200 a second"),
    "p99_ms": ("Latency p99, ms", "at 200 a second"),
}
_WORK = {
    "processor": "rules, budgets, audit, signed, committed",
    "limit": "only copies, in transactions",
    "streams": "only copies, commits every 100 ms",
    "opa": "rules only, no state and no log",
}
_MARGIN, _LABELS_WIDTH, _PANEL_WIDTH, _BAR_WIDTH = 20, 250, 175, 105
_ROWS_TOP, _ROW_HEIGHT, _BAR_HEIGHT, _LINE_HEIGHT = 66, 46, 20, 15
_INK, _FAINT, _OURS, _THEIRS = "#1f2328", "#59636e", "#0969da", "#afb8c1"


def svg(results: Results) -> str | None:
    """None if no contender was measured."""
    panels = [panel for panel in _PANELS if any(f"{name}.{panel}" in results.figures for name in CONTENDERS)]
    names = [name for name in CONTENDERS if any(f"{name}.{panel}" in results.figures for panel in panels)]
    if not names:
        return None
    width = 2 * _MARGIN + _LABELS_WIDTH + _PANEL_WIDTH * len(panels)
    shapes = []
    for row, name in enumerate(names):
        top = _ROWS_TOP + row * _ROW_HEIGHT
        shapes += [_text(_MARGIN, top + 10, CONTENDERS[name], 14, bold=True), _small(_MARGIN, top + 26, _WORK[name])]
    for column, panel in enumerate(panels):
        shapes += _panel(results, panel, names, _MARGIN + _LABELS_WIDTH + column * _PANEL_WIDTH)
    caption = f"Bars are medians; whiskers reach the lowest and the highest round. {results.setting}"
    bottom = _ROWS_TOP + len(names) * _ROW_HEIGHT
    for line in textwrap.wrap(caption, (width - 2 * _MARGIN) // 6):
        shapes.append(_small(_MARGIN, bottom := bottom + _LINE_HEIGHT, line))
    height = bottom + _MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
            ' role="img" font-family="Helvetica, Arial, sans-serif">',
            "<title>Throughput, CPU and latency of supervisor-stream and its peers</title>",
            f'<rect width="{width}" height="{height}" rx="6" fill="#fff"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _panel(results: Results, panel: str, names: list[str], left: int) -> Iterator[str]:
    title, hint = _PANELS[panel]
    yield _text(left, 32, title, 14, bold=True)
    yield _small(left, 48, hint)
    rounds = {name: results.figures.get(f"{name}.{panel}", []) for name in names}
    scale = _BAR_WIDTH / (max(value for values in rounds.values() for value in values) or 1)
    for row, (name, values) in enumerate(rounds.items()):
        if not values:
            continue
        top, median = _ROWS_TOP + row * _ROW_HEIGHT + 2, results.median(f"{name}.{panel}")
        middle, low, high = top + _BAR_HEIGHT // 2, left + scale * min(values), left + scale * max(values)
        colour = _OURS if name == "processor" else _THEIRS
        yield f'<rect x="{left}" y="{top}" width="{scale * median:.1f}" height="{_BAR_HEIGHT}" fill="{colour}"/>'
        yield f'<path d="M{low:.1f} {middle - 3}v6m0 -3H{high:.1f}m0 -3v6" stroke="{_INK}" fill="none"/>'
        yield _text(high + 6, middle + 4.5, spell(median), 13, bold=name == "processor")
    yield f'<path d="M{left} {_ROWS_TOP - 6}v{len(names) * _ROW_HEIGHT - 10}" stroke="{_FAINT}"/>'


def _text(x: float, y: float, text: str, size: int, *, bold: bool = False, colour: str = _INK) -> str:
    weight = ' font-weight="bold"' if bold else ""
    return f'<text x="{x:.1f}" y="{y:.1f}" font-size="{size}" fill="{colour}"{weight}>{escape(text)}</text>'


def _small(x: float, y: float, text: str) -> str:
    return _text(x, y, text, 12, colour=_FAINT)
