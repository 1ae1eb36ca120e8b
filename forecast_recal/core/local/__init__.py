"""The third rung: each group's own fit."""
