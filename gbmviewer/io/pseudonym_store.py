"""The private key: the mapping from pseudonyms and stored images to people, dates and source files.

It is one SQLite file in the importing user's data directory. It names no project, so projects can be moved.
"""

import json
import secrets
import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gbmviewer.core.errors import InputError, StorageError
from gbmviewer.io.archives import get_archive_path, resolve_archive_path
from gbmviewer.io.dicom.identity import IdentityHashes, find_unique_match
from gbmviewer.io.files import get_user_directory, report_write_errors

FORMAT = 1
LOCK_TIMEOUT_SECONDS = 20

# No vowels, so no words, and nothing that looks like another character. 27⁸ is 3 × 10¹¹.
_PSEUDONYM_CHARACTERS = "23456789BCDFGHJKMNPQRSTVWXZ"
_TABLES = (
    "patients (pseudonym TEXT PRIMARY KEY, hospital_id TEXT NOT NULL)",
    "identities (identity TEXT PRIMARY KEY, pseudonym TEXT NOT NULL)",
    "visits (pseudonym TEXT, occasion TEXT, name TEXT NOT NULL, PRIMARY KEY (pseudonym, occasion))",
    "series (fingerprint TEXT, pseudonym TEXT, hashes TEXT NOT NULL, PRIMARY KEY (fingerprint, pseudonym))",
    "sources (image_hash TEXT PRIMARY KEY, instances TEXT NOT NULL)",
    "traits (hospital_id TEXT, identity TEXT, hashes TEXT NOT NULL, PRIMARY KEY (hospital_id, identity))",
)


def get_pseudonym_store_path() -> Path:
    return get_user_directory() / "private" / "key.sqlite"


@dataclass(frozen=True)
class PseudonymStore:
    """The store within one transaction. Get one from `open_pseudonym_store`."""

    _database: sqlite3.Connection

    def get_or_create_pseudonym(
        self,
        identity: str,
        hospital_id: str,
        fingerprints: Collection[str] = (),
        identity_hashes: IdentityHashes | None = None,
    ) -> str:
        """Return the pseudonym of `identity`, drawn at random for a new person.

        A new `identity` is still a known person if `hospital_id` matches, and also `identity_hashes` or one
        of `fingerprints`.
        """
        matches = (self.find_series_owner(fingerprint, hospital_id) for fingerprint in fingerprints)
        pseudonym = (
            self._fetch_value("SELECT pseudonym FROM identities WHERE identity = ?", identity)
            or next(filter(None, matches), None)
            or (
                identity_hashes and find_unique_match(identity_hashes, self._get_identity_hashes(hospital_id))
            )
        )
        while not pseudonym:
            candidate = "-".join(
                "".join(secrets.choice(_PSEUDONYM_CHARACTERS) for _ in range(4)) for _ in "ab"
            )
            if self._execute("INSERT OR IGNORE INTO patients VALUES (?, ?)", candidate, hospital_id).rowcount:
                pseudonym = candidate
        self._execute("INSERT OR IGNORE INTO identities VALUES (?, ?)", identity, pseudonym)
        if identity_hashes:
            self._execute(
                "INSERT OR IGNORE INTO traits VALUES (?, ?, ?)",
                hospital_id,
                identity,
                json.dumps(identity_hashes),
            )
        return pseudonym

    def _get_identity_hashes(self, hospital_id: str) -> dict[str, list[IdentityHashes]]:
        query = "SELECT pseudonym, hashes FROM traits NATURAL JOIN identities WHERE hospital_id = ?"
        people = defaultdict(list)
        for pseudonym, hashes in self._execute(query, hospital_id):
            people[pseudonym].append(IdentityHashes(*json.loads(hashes)))
        return people

    def find_series_owner(self, fingerprint: str, hospital_id: str) -> str | None:
        """Return the pseudonym with `hospital_id` for whom the series `fingerprint` was imported, if any."""
        query = "SELECT pseudonym FROM series NATURAL JOIN patients WHERE fingerprint = ? AND hospital_id = ?"
        return self._fetch_value(query, fingerprint, hospital_id)

    def reassign(self, identity: str, pseudonym: str) -> None:
        self._execute("INSERT OR REPLACE INTO identities VALUES (?, ?)", identity, pseudonym)

    def get_pseudonyms(self, hospital_id: str) -> list[str]:
        """Return the pseudonyms with `hospital_id`, in the order of their first import."""
        query = "SELECT pseudonym FROM patients WHERE hospital_id = ? ORDER BY rowid"
        return [pseudonym for (pseudonym,) in self._execute(query, hospital_id)]

    def count_identities(self, pseudonym: str) -> int:
        return self._execute("SELECT count(*) FROM identities WHERE pseudonym = ?", pseudonym).fetchone()[0]

    def get_pseudonyms_by_hospital_id(self) -> dict[str, list[str]]:
        pseudonyms = defaultdict(list)
        for hospital_id, pseudonym in self._execute(
            "SELECT hospital_id, pseudonym FROM patients ORDER BY rowid"
        ):
            if hospital_id:
                pseudonyms[hospital_id].append(pseudonym)
        return dict(pseudonyms)

    def get_visits(self, pseudonym: str) -> dict[str, str]:
        """Return the visit names by visit key: an ISO date, or else a study UID or a session name."""
        return dict(self._execute("SELECT occasion, name FROM visits WHERE pseudonym = ?", pseudonym))

    def add_visit(self, pseudonym: str, visit_key: str, name: str) -> None:
        self._execute("INSERT INTO visits VALUES (?, ?, ?)", pseudonym, visit_key, name)

    def get_series_hashes(self, pseudonym: str, fingerprint: str) -> list[str]:
        """Return the hashes of the image or masks imported from a series; empty if it was never imported."""
        query = "SELECT hashes FROM series WHERE fingerprint = ? AND pseudonym = ?"
        return (self._fetch_value(query, fingerprint, pseudonym) or "").split()

    def add_series(self, pseudonym: str, fingerprint: str, hashes: Collection[str]) -> None:
        joined = " ".join(sorted({*self.get_series_hashes(pseudonym, fingerprint), *hashes}))
        self._execute("INSERT OR REPLACE INTO series VALUES (?, ?, ?)", fingerprint, pseudonym, joined)

    def get_instances(self, image_hash: str) -> dict[Path, str]:
        """Return the DICOM files that an image was made from, with their instance UIDs."""
        stored = self._fetch_value("SELECT instances FROM sources WHERE image_hash = ?", image_hash)
        return {Path(path): uid for path, uid in json.loads(stored or "{}").items()}

    def set_instances(self, image_hash: str, instances: Mapping[Path, str]) -> None:
        instances = {get_archive_path(path): uid for path, uid in instances.items()}
        if instances and instances != self.get_instances(image_hash):
            encoded = json.dumps({str(path.absolute()): uid for path, uid in instances.items()})
            self._execute("INSERT OR REPLACE INTO sources VALUES (?, ?)", image_hash, encoded)

    def _execute(self, statement: str, *values: str) -> sqlite3.Cursor:
        return self._database.execute(statement, [_escape_surrogates(value) for value in values])

    def _fetch_value(self, query: str, *values: str) -> str | None:
        row = self._execute(query, *values).fetchone()
        return row[0] if row else None


def _escape_surrogates(text: str) -> str:
    # A directory's name need not be valid Unicode.
    return text.encode(errors="backslashreplace").decode()


@contextmanager
def open_pseudonym_store(write: bool = True) -> Iterator[PseudonymStore]:
    """Open the store in one atomic transaction. With `write`, other writers are blocked until it ends."""
    path = get_pseudonym_store_path()
    if write:
        with report_write_errors(path):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Closing a file drops this process's locks on it, so one that exists is left to SQLite.
            if not path.exists():
                path.touch(mode=0o600)
    location = path if path.exists() else ":memory:"
    try:
        with closing(
            sqlite3.connect(location, timeout=LOCK_TIMEOUT_SECONDS, isolation_level=None)
        ) as database:
            database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            _prepare_schema(database, path, "main" if write else "temp")
            yield PseudonymStore(database)
            database.execute("COMMIT")
    except sqlite3.OperationalError as error:
        raise StorageError(
            f"{path}: the private key cannot be used ({error}). Free some space, or let other imports finish."
        ) from error
    except sqlite3.DatabaseError as error:
        raise StorageError(f"{path}: the private key is damaged. Restore it from a backup.") from error


def _prepare_schema(database: sqlite3.Connection, path: Path, schema: str) -> None:
    version = database.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT:
        raise InputError(
            f"{path}: the private key was written by a newer gbmviewer (format {version}). Update gbmviewer."
        )
    if not version or schema == "main":  # a writer also adds any table that an older key lacks
        for table in _TABLES:
            database.execute(f"CREATE TABLE IF NOT EXISTS {schema}.{table}")
    if not version:
        database.execute(f"PRAGMA {schema}.user_version = {FORMAT}")


def get_pseudonyms_by_hospital_id() -> dict[str, list[str]]:
    """Return the pseudonyms of all imported people. An ID has several if different people share it."""
    with open_pseudonym_store(write=False) as store:
        return store.get_pseudonyms_by_hospital_id()


def record_source_files(image_hash: str, files: Sequence[Path]) -> None:
    """Record the DICOM `files` that an image was read from. Files that are not DICOM images are ignored."""
    instances = _read_instances(files)
    with open_pseudonym_store() as store:
        store.set_instances(image_hash, instances)


def get_source_files(image_hash: str) -> list[Path]:
    """Return an image's DICOM files; empty if it is unknown, or a file is missing or has another UID."""
    with open_pseudonym_store(write=False) as store:
        instances = store.get_instances(image_hash)
    with suppress(InputError, OSError):
        instances = {resolve_archive_path(path): uid for path, uid in instances.items()}
    return list(instances) if instances and _read_instances(list(instances)) == instances else []


def _read_instances(paths: Sequence[Path]) -> dict[Path, str]:
    from gbmviewer.io.dicom.index import index_file

    files = map(index_file, paths)
    return {file.path: file.instance_uid for file in files if file.has_pixels and not file.problem}
