"""Draws the charts of the docs from what millpond-bench --json wrote. It needs Matplotlib."""

from __future__ import annotations

import argparse
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.ticker import LogLocator, NullLocator


def percent_over(ratio: float) -> float:
    return 100 * ratio - 100


MARKS = {
    "PyTorch": ("#c9702c", "s"),
    "PyTorch expandable": ("#d9a826", "D"),
    "cudaMallocAsync": ("#4d9a63", "^"),
    "RMM pool": ("#8a6bbd", "v"),
    "RMM arena": ("#b5629e", "P"),
    "millpond": ("#1563b0", "o"),
}
# The benchmark's names for a time and for the memory that was held meanwhile.
CURVES = {"warm": ("held after 3", "ns a call"), "churn": ("churn held", "ms")}
# The title, the ticks, and what a figure is drawn as.
PANELS: dict[str, tuple[str, list[int], Callable[[float], float]]] = {
    "warm": ("Warm replay, ns a call", [30, 100, 300, 1000, 3000], float),
    "held": ("Held beyond peak live, %", [1, 3, 10, 30, 100, 300], percent_over),
}


def tidy(axes: Any) -> None:
    axes.xaxis.set_minor_locator(NullLocator())
    axes.grid(color="#e2e2e2")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def save(figure: Any, output: Path) -> None:
    legend: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        legend.update(zip(labels, handles, strict=True))
    names = [name for name in reversed(MARKS) if name in legend]
    handles = [legend[name] for name in names]
    figure.legend(handles, names, loc="outside lower center", ncols=6, frameon=False)
    figure.savefig(output, format="svg", metadata={"Date": None, "Creator": None})


def draw(results: dict[str, Any], output: Path) -> None:
    allocators = results["allocators"]
    ours = allocators["millpond"]
    traces = [name.removeprefix("warm/") for name in ours if name.startswith("warm/")]
    traces = [trace for trace in traces if not trace.startswith("held-out/")]
    traces.sort(key=lambda trace: -ours[f"warm/{trace}"])
    size = 9, 1.1 + 0.3 * len(traces)
    figure, panels = plt.subplots(1, 2, sharey=True, figsize=size, layout="constrained")
    figure.get_layout_engine().set(wspace=0.06)
    for axes, (measure, (title, ticks, scale)) in zip(panels, PANELS.items(), strict=True):
        for name, (colour, marker) in MARKS.items():
            if f"{measure}/{traces[0]}" not in allocators.get(name, {}):
                continue
            values = [scale(allocators[name][f"{measure}/{trace}"]) for trace in traces]
            area = 70 if name == "millpond" else 34
            axes.scatter(values, traces, s=area, c=colour, marker=marker, label=name, zorder=2)
        axes.set(xscale="log", title=f"{title} (less is better)")
        axes.set_xticks(ticks, [str(tick) for tick in ticks])
        axes.margins(y=0.6 / len(traces))
        tidy(axes)
    save(figure, output)


def draw_curve(axes: Any, allocators: dict[str, Any], measure: str) -> None:
    """millpond at each slack as a line, and the peers as points."""
    kind, _, case = measure.partition("/")
    held, unit = CURVES[kind]
    points = {
        name: (percent_over(figures[f"{held}/{case}"]), figures[measure])
        for name, figures in allocators.items()
        if f"{held}/{case}" in figures
    }
    ours = sorted(point for name, point in points.items() if name.startswith("millpond"))
    axes.plot(*zip(*ours, strict=True), c=MARKS["millpond"][0], marker=".")
    for name, (colour, marker) in MARKS.items():
        if name in points:
            axes.scatter(*points[name], c=colour, marker=marker, label=name, zorder=3)
    axes.set(xscale="log", yscale="log", ylabel=unit)
    axes.set_title(case, size=9)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 3)))
        axis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_locator(NullLocator())
    tidy(axes)


def draw_curves(results: dict[str, Any], output: Path) -> None:
    allocators = results["allocators"]
    measures = [
        name for kind in CURVES for name in allocators["millpond"] if name.startswith(f"{kind}/")
    ]
    rows = math.ceil(len(measures) / 4)
    figure = plt.figure(figsize=(10, 0.8 + 1.9 * rows), layout="constrained")
    figure.suptitle("Time against the % held beyond peak live (less is better)", size=11)
    for number, measure in enumerate(measures, 1):
        draw_curve(figure.add_subplot(rows, 4, number), allocators, measure)
    save(figure, output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("svg", type=Path)
    parser.add_argument("--curves", type=Path, help="draw time against memory here too")
    arguments = parser.parse_args()
    results = json.loads(arguments.results.read_text())
    if results["simulated"]:
        parser.error("those results are simulated, so their times say nothing of a GPU")
    if results.get("lacking"):
        parser.error(f"those results lack {', '.join(results['lacking'])}")
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "millpond", "font.size": 10})
    draw(results, arguments.svg)
    if arguments.curves:
        draw_curves(results, arguments.curves)


if __name__ == "__main__":
    main()
