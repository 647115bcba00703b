"""Learning a Q-matrix from the answers alone."""
