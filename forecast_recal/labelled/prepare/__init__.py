"""The steps from a centre's files to a forecast for a model: sites, units, amounts and sources."""
