"""The model file, and the migrations from earlier formats."""
