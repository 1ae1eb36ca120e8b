"""Step 4: one small network that corrects the forecasts of all groups."""
