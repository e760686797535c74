import pytest

from tests.support.roi_cases import write_series


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return write_series(tmp_path_factory.mktemp("source") / "series")
