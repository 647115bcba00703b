"""The same work timed in cdmref and in the R packages, side by side."""
