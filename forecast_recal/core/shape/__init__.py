"""What gives the anchor its shape: the kernel embeddings, the blend, and the order of the members."""
