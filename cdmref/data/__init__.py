"""The checked inputs of a model: responses and the Q-matrix."""
