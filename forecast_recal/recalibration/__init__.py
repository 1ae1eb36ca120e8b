"""Fitting, applying and storing recalibration models."""
