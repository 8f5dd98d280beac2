"""Draws the README's chart: a dot for each measured cell, and the geometric mean of each job."""

from statistics import geometric_mean

import numpy as np
from matplotlib.figure import Figure

JOBS = {
    "Activations\nfloat32, 1K to 16M elements": ["Eight float32 functions"],
    "Softmax\nforward and backward": ["Softmax, by row length and axis"],
    "Norms and cross-entropy\nforward and backward": ["Norms and cross-entropy, float32 arrays"],
    "Your own formula\nagainst torch.compile": ["Formulas against torch.compile"],
    "Small networks\npredict": ["Small networks: predict, by rows"],
    "Small networks\ntraining": ["Small networks: an epoch of Adam, by batch size"],
}
"""Each row's label, and the titles of the tables that it shows."""

TICKS = [0.25, 0.5, 1, 2, 3, 5, 10, 20, 50, 100]
BLUE = "#0072B2"


def draw(results, path):
    found = {job: [r.speed_up for r in results if r.table in JOBS[job]] for job in JOBS}
    if not (jobs := {job: ratios for job, ratios in found.items() if ratios}):
        return
    figure = Figure(figsize=(8, 1 + 0.55 * len(jobs)), layout="constrained")
    axes, jitter = figure.subplots(), np.random.default_rng(0)
    for row, ratios in enumerate(jobs.values()):
        mean, heights = geometric_mean(ratios), row + jitter.uniform(-0.22, 0.22, len(ratios))
        axes.scatter(ratios, heights, 14, BLUE, alpha=0.4, lw=0)
        axes.plot([mean, mean], [row - 0.33, row + 0.33], c="black", lw=2)
        beside = {"xycoords": ("axes fraction", "data"), "va": "center", "weight": "bold"}
        axes.annotate(f"{mean:.1f}×", (1.01, row), **beside)
    axes.axvline(1, c="0.4", lw=0.8, ls="--")
    axes.set(xscale="log", ylim=(len(jobs) - 0.5, -0.5))
    axes.set_xlabel(f"speed-up over the fastest rival ({results[0].processor})")
    axes.set_title("Each dot is one size or shape, and each bar the geometric mean", fontsize=10)
    low, high = axes.get_xlim()
    ticks = [tick for tick in TICKS if low <= tick <= high]
    axes.set_xticks(ticks, [f"{tick}×" for tick in ticks])
    axes.set_xticks([], minor=True)
    axes.set_yticks(range(len(jobs)), jobs, fontsize=9)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(path, dpi=120)
