import pytest
from matplotlib.figure import Figure


@pytest.fixture
def no_pictures(monkeypatch):
    """For tests of a page's words. The charts are still made, but not turned into pixels, which is slow."""
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)
