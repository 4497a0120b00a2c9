"""Figures, as lines and as charts."""

import statistics
from collections.abc import Mapping
from pathlib import Path


def report(name: str, samples: list[float], digits: int) -> None:
    figures = (min(samples), statistics.median(samples), max(samples))
    low, middle, high = (f"{figure:.{digits}f}" for figure in figures)
    spread = f"   ({low} to {high}, {len(samples)} runs)" if len(samples) > 1 else ""
    print(f"{name:<40}{middle:>8}{spread}", flush=True)


def report_count(name: str, count: int) -> None:
    report(name, [count], 0)


def compare(title: str, rows: Mapping[str, list[float]], digits: int, chart: Path | None) -> None:
    print(f"{title}:")
    for name, samples in rows.items():
        report(f"  {name}", samples, digits)
    if chart:
        draw(title, rows, digits, chart)


def draw(title: str, rows: Mapping[str, list[float]], digits: int, path: Path) -> None:
    import matplotlib.figure  # type: ignore[import]

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": title})
    figure = matplotlib.figure.Figure(figsize=(7, 0.9 + 0.35 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for name, samples in rows.items():
        middle = statistics.median(samples)
        axes.barh(name, middle, xerr=[[middle - min(samples)], [max(samples) - middle]],
                  color="tab:blue" if name.startswith("grid") else "silver")
        axes.annotate(f"  {middle:,.{digits}f}", (max(samples), name), va="center")
    axes.set_title(title, loc="left")
    axes.margins(x=0.12)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
