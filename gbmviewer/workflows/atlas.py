"""The bundled brain atlas."""

from functools import cache

from gbmviewer.analysis.registration.preprocessing import preprocess_image
from gbmviewer.analysis.tissue.atlas import Atlas
from gbmviewer.core.errors import InputError
from gbmviewer.core.progress import Progress
from gbmviewer.core.volume import Volume
from gbmviewer.io.template import read_template


@cache
def load_atlas() -> Atlas:
    return Atlas.from_templates(read_template("t1"), read_template("wm"), read_template("gm"))


def contains_brain(volume: Volume, progress: Progress) -> bool:
    """Return whether the atlas can be registered to `volume`."""
    try:
        load_atlas().register_to(preprocess_image(volume, 2, "the image"), "the image", progress)
    except InputError:
        return False
    return True
