"""Figures. The public ones are listed in :mod:`cdmref.plots`."""
