"""Judging a Q-matrix and a fit: identifiability, fit, accuracy, Q validation and DIF."""
