"""Joining one variable's pieces, from many files."""
