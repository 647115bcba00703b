"""Zhao, Xin, Liu and Wang: the EM algorithm and its variants."""
