"""Readers for users' files, and writers of results."""
