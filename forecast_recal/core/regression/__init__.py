"""Step 3: a censored logistic regression that corrects the location and scale of each group."""
