"""Finding the observation, or the covariate, that belongs to each case of a forecast."""
