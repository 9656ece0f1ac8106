"""Draws the last `make bench` as docs/images/throughput.svg: `python -m benchmarks.chart`."""

import json
from html import escape
from pathlib import Path

ROOT = Path(__file__).parents[1]
WIDTH, LABELS, LONGEST_BAR, ROW = 720, 190, 450, 24


def text(x, y, words, extra=""):
    return f'<text x="{x:.0f}" y="{y + 14}" {extra}>{escape(words)}</text>'


def draw(results):
    shapes, y = [], 8
    for work, runs in results.items():
        shapes.append(text(12, y, f"{work}: per second, 64 in flight", 'font-weight="bold"'))
        rates = {name: figures["64"]["per_second"] for name, figures in runs.items()}
        for name, rate in sorted(rates.items(), key=lambda entry: -entry[1]):
            y += ROW
            length = LONGEST_BAR * rate / max(rates.values())
            colour = "#2563eb" if name.startswith("squadbus") else "#9ca3af"
            shapes.append(f'<rect x="{LABELS}" y="{y}" width="{length:.0f}" height="18" rx="2" fill="{colour}"/>')
            shapes += [text(LABELS - 8, y, name, 'text-anchor="end"'), text(LABELS + length + 6, y, f"{rate:,.0f}")]
        y += ROW + 12
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}" font-family="sans-serif" font-size="13">'
    )
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>\n"])


if __name__ == "__main__":
    (ROOT / "docs/images/throughput.svg").write_text(draw(json.loads((ROOT / "build/bench.json").read_text())))
