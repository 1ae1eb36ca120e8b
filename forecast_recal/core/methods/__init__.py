"""The recalibration methods, which put the stages together."""
