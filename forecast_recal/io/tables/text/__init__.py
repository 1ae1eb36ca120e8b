"""From a CSV file's text to its cells."""
