"""Nonparametric empirical Bayes with certified confidence intervals."""
