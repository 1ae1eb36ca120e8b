"""Step 2: CKME across groups, on the errors of similar cases."""
