"""Evaluations of a fit that lists no profiles, from profiles that are drawn for its people."""
