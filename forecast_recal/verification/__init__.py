"""Scores, tests and decompositions of labelled forecasts."""
