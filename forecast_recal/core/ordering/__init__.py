"""Turning the quantiles of single cases into members that are trajectories and fields."""
