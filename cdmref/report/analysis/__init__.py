"""The whole path of an analysis, as one report."""
