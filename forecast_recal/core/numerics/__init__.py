"""Scores, distances, samples, folds and threads, on plain arrays. Nothing here knows of a model."""
