"""The README's chart, drawn from the results of the `peers` group."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any
from xml.sax.saxutils import escape

from benchmarks.harness import three_digits

# There is no background, so each colour has to show on both white and black.
INK, OURS, THEIRS = "#747d88", "#2f81f7", "#9aa3ad"
NAMES_WIDTH, PANEL_WIDTH, LONGEST_BAR = 190, 180, 115
TOP, ROW_HEIGHT, BAR_HEIGHT = 46, 24, 14

# A title, which way is better, and a row's value.
PANELS = [
    ("Batches a second", "more", lambda row: row["value"]),
    ("First batch, seconds", "less", lambda row: row["figures"]["first batch"][0]),
    ("RAM, GB", "less", lambda row: row["figures"]["RAM"][0] / 1e9),
]


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style}>{escape(words)}</text>'


def _shapes(rows: list[dict[str, Any]]) -> Iterator[str]:
    """The first row is ours."""
    bold = ' font-weight="bold"'
    styles = [f'{bold} fill="{OURS}"'] + [""] * (len(rows) - 1)
    tops = [TOP + i * ROW_HEIGHT for i in range(len(rows))]
    for row, y, style in zip(rows, tops, styles, strict=True):
        name = row["measure"].partition(" (")[0]
        yield _text(NAMES_WIDTH - 12, y + 12, name, f'{style} text-anchor="end"')
    for column, (title, better, value_of) in enumerate(PANELS):
        x, values = NAMES_WIDTH + column * PANEL_WIDTH, list(map(value_of, rows))
        yield _text(x, 17, title, bold)
        yield _text(x, 34, f"{better} is better", ' font-size="11"')
        for value, y, style in zip(values, tops, styles, strict=True):
            width = max(LONGEST_BAR * value / max(values), 1)
            size = f'width="{width:.1f}" height="{BAR_HEIGHT}"'
            yield f'<rect x="{x}" y="{y}" {size} fill="{OURS if style else THEIRS}"/>'
            yield _text(x + width + 6, y + 12, three_digits(value), style)


def draw(results: list[dict[str, Any]], cpu: str) -> str:
    rows = [row for row in results if row["unit"] == "/s"]
    width, height = NAMES_WIDTH + len(PANELS) * PANEL_WIDTH, TOP + (len(rows) + 1) * ROW_HEIGHT
    caption = f"128 x 15 x 9216 float16 a batch, on one thread of {cpu}"
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        f' viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13" fill="{INK}">',
        "<title>featurecache beside its peers</title>",
        *_shapes(rows),
        _text(NAMES_WIDTH, height - 8, caption, ' font-size="11"'),
        "</svg>",
    ]
    return "\n".join(lines) + "\n"
