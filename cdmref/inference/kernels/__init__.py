"""Compiled loops of the information matrices."""
