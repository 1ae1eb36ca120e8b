"""The maths of verification that a model does not need."""
