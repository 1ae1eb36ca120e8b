"""The energy-distance kernel, and the embeddings that CKME makes with it."""
