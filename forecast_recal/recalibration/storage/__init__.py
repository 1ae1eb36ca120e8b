"""The files of models and of states."""
