"""Redraw the paper's two toy figures into docs/figures. Needs matplotlib.

python docs/draw_toys.py
"""

import json
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from duti import correction_path

DOCS_DIRECTORY = Path(__file__).parent
GOLDEN_DIRECTORY = DOCS_DIRECTORY.parent / "tests" / "bilevel" / "golden"
BLUE, ORANGE, GREEN = "#0072b2", "#d55e00", "#009e73"
RING_STYLE = {"s": 130, "facecolors": "none", "edgecolors": "black"}
TRUSTED_STYLE = {"s": 260, "marker": "*", "edgecolors": "black", "zorder": 3, "label": "trusted"}


def load_case(name):
    case = json.loads((GOLDEN_DIRECTORY / f"{name}_0.json").read_text())
    return case, [np.array(case[key]) for key in ("x", "y", "x_trusted", "y_trusted")]


def create_panels(case, x_label, y_label):
    """Return a figure with two panels: for the wrong rows, and for as many top-ranked rows."""
    figure = Figure(figsize=(9, 4.4), layout="constrained")
    axes = figure.subplots(1, 2, sharey=True)
    axes[0].set(title=f"The {len(case['bugs'])} wrong labels, ringed", xlabel=x_label, ylabel=y_label)
    axes[1].set(title=f"The path's first {len(case['bugs'])} rows, ringed", xlabel=x_label)
    return figure, axes


def save_figure(figure, name):
    legend = figure.axes[1].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=4, frameon=False)
    (DOCS_DIRECTORY / "figures").mkdir(exist_ok=True)
    figure.savefig(DOCS_DIRECTORY / "figures" / f"{name}.png", dpi=100)


def plot_harry_potter():
    case, (X, y, X_trusted, y_trusted) = load_case("harry")
    path = correction_path(X, y, X_trusted, y_trusted, "softmax", sigma=case["sigma"], lam=2 * case["lam"])
    figure, axes = create_panels(case, "magical heritage", "education")
    for panel, rows in zip(axes, (case["bugs"], path.ranking[: len(case["bugs"])]), strict=True):
        panel.scatter(*X[y > 0].T, c=BLUE, marker="+", label="hired")
        panel.scatter(*X[y < 0].T, c=ORANGE, marker="_", label="not hired")
        panel.scatter(*X_trusted.T, c=np.where(y_trusted > 0, BLUE, ORANGE), **TRUSTED_STYLE)
        panel.scatter(*X[rows].T, **RING_STYLE)
    save_figure(figure, "harry")


def plot_sine():
    case, (X, y, X_trusted, y_trusted) = load_case("sine")
    options = {"sigma": case["sigma"], "lam": case["lam"], "intercept": False, "budget": len(case["bugs"])}
    path = correction_path(X, y, X_trusted, y_trusted, **options)
    figure, axes = create_panels(case, "x", "y")
    for panel, rows in zip(axes, (case["bugs"], path.ranking[: len(case["bugs"])]), strict=True):
        panel.scatter(X, y, s=12, c=BLUE, label="given")
        panel.scatter(X_trusted, y_trusted, c=ORANGE, **TRUSTED_STYLE)
        panel.scatter(X[rows], y[rows], **RING_STYLE)
    axes[1].plot(X, path.predictions, c=GREEN, label="fit to the corrected labels")
    save_figure(figure, "sine")


if __name__ == "__main__":
    plot_harry_potter()
    plot_sine()
