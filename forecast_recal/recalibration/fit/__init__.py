"""`fit`, step by step. Start at `steps.py`."""
