"""Sampling and scoring one attribute at a time, for models whose profiles are not listed."""
