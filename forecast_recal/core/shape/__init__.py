"""The kernel and its embeddings, and the order of the members."""
