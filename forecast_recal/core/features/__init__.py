"""What a model knows of its cases: screened, put on one scale, and turned into named terms."""
