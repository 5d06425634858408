"""Fixtures for the tests of nntrain.nn."""

import pytest

from nntrain.nn import Layer, Loss


@pytest.fixture
def isolated_registries(monkeypatch):
    """Unregister the layers and losses that a test defines when the test ends."""
    for family in (Layer, Loss):
        monkeypatch.setattr(family, "_registry", family.get_registry())
