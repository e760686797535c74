"""A trained model on disk: a zip of one JSON card and plain arrays. Nothing in it is executable."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.lib.format import read_array
from pydantic import Field, ValidationError

from gbmviewer.core.errors import InputError
from gbmviewer.io.files import report_read_errors, write_atomically
from gbmviewer.io.manifest import Record, create_validation_error, parse_versioned
from gbmviewer.io.project import get_natural_sort_key

FORMAT = 1
MODEL_SUFFIX = ".gbmmodel"
MODEL_NAME = f"model{MODEL_SUFFIX}"
MAX_MODEL_BYTES = 50_000_000
_CARD_NAME = "card.json"
_MODELS_DIRECTORY = "models"


class Card(Record):
    """The metadata of every model. Each task adds its own fields, and sets the default of `task`."""

    format: int = FORMAT
    task: str
    features: list[str] = Field(min_length=1)
    units: list[str]
    synthetic: bool
    trained_on: dict[str, str]
    """Each training patient's ID, and the fingerprint of its images if they were known."""
    seed: int
    versions: dict[str, str]

    def check_patient(self, synthetic: bool) -> None:
        if self.synthetic and not synthetic:
            raise InputError(
                "the patient is real, and the model was trained on synthetic patients. Train on real ones."
            )

    def was_trained_on(self, patient_id: str, fingerprint: str) -> bool:
        # A table carries no fingerprints, so its patients are known by ID alone.
        return fingerprint in self.trained_on.values() or self.trained_on.get(patient_id) == ""


CardT = TypeVar("CardT", bound=Card)


def write_model(path: Path, card: Card, arrays: Mapping[str, np.ndarray]) -> None:
    with write_atomically(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_CARD_NAME), card.model_dump_json(indent=1))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as stream:
                np.save(stream, array, allow_pickle=False)


def read_model(path: Path, card_type: type[CardT]) -> tuple[CardT, dict[str, np.ndarray]]:
    """Read a model file, or the model in a training's output directory. All array values are finite."""
    path = path / MODEL_NAME if path.is_dir() else path
    task = card_type.model_fields["task"].default
    with report_read_errors(path):
        try:
            with zipfile.ZipFile(path) as archive:
                if sum(entry.file_size for entry in archive.infolist()) > MAX_MODEL_BYTES:
                    raise InputError(
                        f"the model unpacks to more than the limit of {MAX_MODEL_BYTES:,} bytes."
                    )
                fields = parse_versioned(archive.read(_CARD_NAME), FORMAT)
                if fields["task"] != task:
                    raise InputError(
                        f"the file is not a model of {task}. Choose one that '{task} train' wrote."
                    )
                card = card_type.model_validate(fields)
                arrays = {
                    name.removesuffix(".npy"): read_array(io.BytesIO(archive.read(name)), allow_pickle=False)
                    for name in archive.namelist()
                    if name.endswith(".npy")
                }
        except ValidationError as error:
            raise create_validation_error(error) from error
        except (InputError, FileNotFoundError, PermissionError):
            raise
        except Exception as error:  # zipfile and numpy raise many kinds of error on damaged bytes
            raise InputError(
                f"the file is not a complete {MODEL_SUFFIX} archive. Choose the one that training wrote."
            ) from error
        if not all(array.dtype.kind in "bif" and np.isfinite(array).all() for array in arrays.values()):
            raise InputError(
                "the model's arrays are damaged: not all values are finite numbers. Train the model again."
            )
    return card, arrays


def list_project_models(project: Path, task: str) -> list[Path]:
    """Return the models that were trained into a project's own directory, oldest first."""
    models = (project / _MODELS_DIRECTORY).glob(f"{task}-*/{MODEL_NAME}")
    return sorted(models, key=lambda path: get_natural_sort_key(path.parent.name))


def get_next_model_directory(project: Path, task: str) -> Path:
    """Return an unused directory for the next model of `task` in `project`."""
    numbers = [path.name.removeprefix(f"{task}-") for path in (project / _MODELS_DIRECTORY).glob(f"{task}-*")]
    latest = max((int(number) for number in numbers if number.isdecimal()), default=0)
    return project / _MODELS_DIRECTORY / f"{task}-{latest + 1}"
