"""Patient matching between DICOM headers. An ID is insufficient: hospitals and anonymisers reuse IDs."""

import hashlib
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_PLACEHOLDER = re.compile(
    r"(0*|x+|(anonym[a-z]*|anon|unknown|unbekannt|none|null|na|noid|noname|removed|deidentified|patient|id|name)+)"
)
_TITLES = {"dr", "prof", "med", "mr", "mrs", "ms"}


class IdentityHashes(NamedTuple):
    """The hashed attributes of a patient with an identifying ID. An attribute that is absent is ""."""

    name: str
    given_name: str
    birth: str
    sex: str

    def contradicts(self, other: "IdentityHashes") -> bool:
        pairs = (self.birth, other.birth), (self.sex, other.sex)
        return any(own_hash and other_hash and own_hash != other_hash for own_hash, other_hash in pairs)

    def matches_name(self, other: "IdentityHashes") -> bool:
        """Return whether the names are equal, or else both the given names and the birth dates."""
        stable_fields = self.given_name, self.birth
        return self.name == other.name or (
            all(stable_fields) and stable_fields == (other.given_name, other.birth)
        )


def find_unique_match(hashes: IdentityHashes, patients: Mapping[str, Sequence[IdentityHashes]]) -> str | None:
    """Return the key of the only one of `patients`, who share an ID, that matches `hashes`, or None."""
    matches = [
        patient_key
        for patient_key, known_hashes in patients.items()
        if any(map(hashes.matches_name, known_hashes)) and not any(map(hashes.contradicts, known_hashes))
    ]
    return matches[0] if len(matches) == 1 else None


def compute_identity_hash(patient_id: str, name: str, birth_date: str, sex: str, study_uid: str) -> str:
    """Return a hash that is equal for exactly matching headers. It is stored, so it must never change."""
    normalised = _normalise_text("".join(_split_name(name)))
    parts = [patient_id, normalised, birth_date]
    if not (_is_identifying(normalised) and birth_date):
        parts.append(sex if _is_identifying(_normalise_text(patient_id)) else study_uid)
    return _hash_fields(*parts)


def hash_identity_fields(patient_id: str, name: str, birth_date: str, sex: str) -> IdentityHashes | None:
    """Return the hashed attributes, or None if `patient_id` or `name` is absent or a placeholder."""
    parts = _split_name(name)
    if not (
        _is_identifying(_normalise_text(patient_id)) and _is_identifying(_normalise_text("".join(parts)))
    ):
        return None
    words = {_normalise_text(word) for word in re.split(r"[\s,.^_-]+", " ".join(parts))} - _TITLES - {""}
    birth, given = re.sub(r"\D", "", birth_date), _normalise_text("".join(parts[1:]))
    # Anonymisers give a whole cohort one given name and one birth date, mostly the first of January.
    is_distinctive = _is_identifying(given) and not birth.endswith("0101") and not re.search(r"\d", name)
    values = " ".join(sorted(words)), given * is_distinctive, birth, sex.upper() * (sex.upper() in ("M", "F"))
    return IdentityHashes(*(value and _hash_fields(patient_id, value) for value in values))


def _split_name(name: str) -> list[str]:
    return name.split("=")[0].split("^")[:2]


def _is_identifying(normalised: str) -> bool:
    return not _PLACEHOLDER.fullmatch(normalised)


def _hash_fields(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()


def _normalise_text(text: str) -> str:
    """Return a form of `text` that is equal for the spellings of one name, such as Müller and MUELLER."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    transliterated = folded.replace("ä", "ae").replace("ö", "oe").replace("ü", "ue")
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", transliterated)))
