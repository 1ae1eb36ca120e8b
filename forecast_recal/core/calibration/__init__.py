"""The last step: CKME, across all groups, says what a forecast's probabilities are worth."""
