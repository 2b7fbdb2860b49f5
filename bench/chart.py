#!/usr/bin/env python3
"""Draws the first table of docs/performance.md as docs/speed.svg."""

from dataclasses import dataclass
from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
WIDTH, LEFT, RIGHT, TOP, ROW = 820, 400, 50, 44, 22


@dataclass(frozen=True)
class Bar:
    label: str
    ratio: float
    is_gpu: bool


def read_bars() -> list[Bar]:
    table = next(part for part in (DOCS / "performance.md").read_text().split("\n\n") if part.startswith("|"))
    header, _, *lines = ([cell.strip(" ").replace("`", "") for cell in line.split("|")] for line in table.splitlines())
    rows = [dict(zip(header, line, strict=True)) for line in lines]
    label = "{Work}, {Model}, against {Against}".format_map
    return [Bar(label(row), float(row["Ratio"]), not row["Work"].startswith("CPU")) for row in rows]


def draw(bars: list[Bar]) -> str:
    scale, bottom = (WIDTH - LEFT - RIGHT) / max(bar.ratio for bar in bars), TOP + ROW * len(bars)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 30}" font-family="sans-serif">',
        '<rect width="100%" height="100%" rx="6" fill="#fff"/>',
        '<text x="16" y="26" font-weight="bold">Speed as a multiple of the peer\'s, on the same Q4_K_M file</text>',
        '<g font-size="12" fill="#222">',
    ]
    for index, bar in enumerate(bars):
        y, length, colour = TOP + ROW * index, round(scale * bar.ratio), "#2456d6" if bar.is_gpu else "#7fa3f0"
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{escape(bar.label)}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{length}" height="17" fill="{colour}"/>',
            f'<text x="{LEFT + max(length, round(scale)) + 6}" y="{y + 13}">{bar.ratio:.2f}</text>',
        ]
    parity = LEFT + round(scale)
    parts += [
        f'<path d="M{parity} {TOP - 4}V{bottom}" stroke="#222" stroke-dasharray="3"/>',
        f'<text x="{parity}" y="{bottom + 16}" text-anchor="middle">as fast</text>',
    ]
    return "\n".join([*parts, "</g></svg>\n"])


if __name__ == "__main__":
    (DOCS / "speed.svg").write_text(draw(read_bars()))
