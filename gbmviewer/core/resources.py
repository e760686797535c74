"""The locations of `resources/` and `docs/`."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]


def get_resource_path(name: str) -> Path:
    return _find_directory("resources") / name


def get_manual_directory() -> Path:
    return _find_directory("docs")


def _find_directory(name: str) -> Path:
    """Return the directory `name`: inside the package in a wheel, beside it in a checkout."""
    packaged = _PACKAGE / f"_{name}"
    return packaged if packaged.is_dir() else _PACKAGE.parent / name
