"""Compiled loops over arrays and integer codes."""
