"""Plots of fits and analyses.

Each returns a Matplotlib figure that a notebook shows and ``savefig`` writes. None touches pyplot.
"""

from cdmref.report.plots.estimation import convergence, optima
from cdmref.report.plots.items import item_probabilities
from cdmref.report.plots.mastery import class_proportions, mastery, prevalence

__all__ = [
    "class_proportions",
    "convergence",
    "item_probabilities",
    "mastery",
    "optima",
    "prevalence",
]
