"""The versions that results, models and reports record."""

from importlib.metadata import version

VERSION = "0.1.0"
POLICY_VERSION = 2
"""The version of the rules in `workflows.registration.policy`. Raising it invalidates cached results."""


def get_library_versions() -> dict[str, str]:
    return {"gbmviewer": VERSION} | {name: version(name) for name in ("numpy", "scipy", "vtk")}
