"""Users' labelled arrays: their roles, labels and units, and the checks on them."""
