"""Responses, Q-matrices and the files that they come in."""
