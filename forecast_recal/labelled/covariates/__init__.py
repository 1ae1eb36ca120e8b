"""Covariates, as columns of numbers on a forecast's cases."""
