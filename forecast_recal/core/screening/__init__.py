"""Leaving out values that cannot be real. See "Faulty values" in docs/data.md.

A value is left out if it is far from all the rest and nothing explains it, or if its sensor is stuck.
"""
