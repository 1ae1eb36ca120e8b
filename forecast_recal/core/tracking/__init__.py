"""The last stage of an adaptive model, which follows how its own recent forecasts did."""
