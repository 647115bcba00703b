"""Random small problems through the fit and every analysis: no crash, hang or unexplained NaN."""
