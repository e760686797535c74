"""The case names and the label conventions of public data sets."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gbmviewer.io.images import get_image_stem
from gbmviewer.workflows.importing.records import RoleProposal

SEGMENTATION_NAMES = frozenset({"seg", "segm", "ot", "tumor_segmentation", "automated_approx_segm"})


@dataclass(frozen=True)
class PublicCollection:
    """A public data set. `pattern` matches its case names; `labels` are its segmentation's, where certain."""

    title: str
    pattern: str
    labels: Mapping[int, str | None] = field(compare=False)


_LABELS_1_2_4 = {1: "necrosis", 2: "edema", 4: "enhancing"}
_LABELS_1_2_3 = {1: "necrosis", 2: "edema", 3: "enhancing"}
_BRATS_2021 = PublicCollection("BraTS 2020-2022", r"(?P<patient>brats(20_[a-z]+|202[12])_\d+)", _LABELS_1_2_4)
_BRATS_PREOPERATIVE = PublicCollection(
    "BraTS 2023", r"(?P<patient>brats-(gli|ssa|men)-\d{5})-(?P<visit>0\d\d)", _LABELS_1_2_3
)
_COLLECTIONS = (
    PublicCollection(
        "BraTS 2012-2016", r"(?P<patient>brats_(2013|tcia)_pat\d+)_(?P<visit>\d+)", {**_LABELS_1_2_4, 3: None}
    ),
    PublicCollection("BraTS 2017-2019", r"(?P<patient>brats1[789]_[a-z0-9]+_[a-z0-9]+_\d+)", _LABELS_1_2_4),
    _BRATS_2021,
    _BRATS_PREOPERATIVE,
    PublicCollection(
        "BraTS since 2024",
        r"(?P<patient>brats-(gli|ssa|met|men)-\d{5})-(?P<visit>\d{3})",
        {**_LABELS_1_2_3, 4: "cavity"},
    ),
    # The paediatric labels changed their meaning from one year to the next, and the names did not.
    PublicCollection("BraTS", r"(?P<patient>brats-[a-z-]+-\d{4,5})(-(?P<visit>\d{1,3}))?", {}),
    PublicCollection("BraTS-Reg", r"(?P<patient>bratsreg_\d+)_(?P<visit>\d\d)_\d{4}", {}),
    PublicCollection("UCSF-PDGM", r"(?P<patient>ucsf-pdgm-\d+)(?!\d|_fu)", _LABELS_1_2_4),
    PublicCollection("UPENN-GBM", r"(?P<patient>upenn-gbm-\d+)_(?P<visit>\d\d)", _LABELS_1_2_4),
)


def match_collection(path: Path) -> tuple[PublicCollection, str, str, str] | None:
    """Return the collection, the patient, the visit and the content of `path`, if it names a public case."""
    stem = get_image_stem(path)
    for name in (stem, path.parent.name, path.parent.parent.name):
        for collection in _COLLECTIONS:
            if match := re.match(collection.pattern, name, re.IGNORECASE):
                content = stem.removeprefix(match[0]).strip("_-. ")
                # VSD.Brain.XX.O.MR_T1c.54514, as up to 2016.
                content = re.sub(r"^VSD\..*\.(?:MR_)?(\w+)\.\d+$", r"\1", content)
                return collection, match["patient"], match.groupdict().get("visit") or "", content
    return None


def propose_label_roles(
    collection: PublicCollection, values: Collection[int], tree_values: Collection[int]
) -> dict[int, RoleProposal]:
    """Return the role of each label of a segmentation, or {} if its values do not bear the convention out.

    `values` occur in the file, and `tree_values` in any of the tree's segmentations of `collection`.
    """
    if collection == _BRATS_PREOPERATIVE and 4 in values and 3 not in values:
        # These cases were first issued with the earlier labels, and no preoperative case has a cavity.
        collection = _BRATS_2021
    labels = collection.labels
    if not labels or not set(values) <= labels.keys():
        return {}
    enhancing_label = next(label for label, role in labels.items() if role == "enhancing")
    if enhancing_label not in values:
        # A binary mask, or the enhancing tumour under another value, must not be stored as no tumour.
        may_be_relabelled = not set(tree_values) <= labels.keys() or (
            enhancing_label not in tree_values and not set(values) <= {1, 2}
        )
        if set(values) <= {1} or may_be_relabelled:
            return {}
    proposals = {}
    for label, role in sorted(labels.items()):
        # Without an enhancing voxel the raters found no enhancing tumour, which differs from not contoured.
        if label in values or label == enhancing_label:
            evidence = f"Label {label} was taken as {role}, as in {collection.title}."
            if role == "necrosis":
                evidence += " In some years it includes non-enhancing tumour core."
            proposals[label] = RoleProposal(role, evidence=evidence if role else "")
    return proposals
