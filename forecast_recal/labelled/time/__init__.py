"""Times, leads, durations, and the periods that values cover."""
