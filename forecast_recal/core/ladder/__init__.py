"""The rungs of a forecast, put together: raw, similar cases, the local fit, the network."""
