"""`Model.predict`, step by step. Start at `steps.py`."""
