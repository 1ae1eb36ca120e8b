"""The fourth rung: one small network that corrects the local forecasts of all groups."""
