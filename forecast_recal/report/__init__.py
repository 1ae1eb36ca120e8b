"""Plots and the HTML report."""

import lazy_loader

__getattr__, _, _ = lazy_loader.attach(__name__, ["plot"])
