"""From labelled arrays to cases: roles, pairing, validation and the map over groups."""
