"""cdmref's default test, selection rule and intervals, on the design of Ma et al. (2016)."""
