"""Profiles, item models, priors and parameters."""
