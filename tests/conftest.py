import pytest


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch):
    """No test reads or writes the real user's key, settings or loose work."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("GBMVIEWER_HOME", str(home))
    return home
