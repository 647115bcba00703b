"""The validation suite: groups of checks, run over conditions and written up as a report."""
