"""The role classifier for names: DICOM series descriptions and file names alike."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from gbmviewer.core.name_tokens import tokenise_name
from gbmviewer.core.roles import IMAGE_ROLES, MASK_ROLES

ContrastPhase = Literal["pre", "post", "conflict"]

MASK_WORDS = frozenset(
    {"seg", "segs", "segm", "segmentation", "segmentations", "dseg", "ot", "mask", "masks", "brainmask"}
    | {"label", "labels", "roi", "rois", "lesion", "tumor", "tumour", "gtv", "oedema", *MASK_ROLES}
    - {"brain"}
)

LOCALISER = "a localiser or a calibration scan"
REFORMAT = "a reformat, a projection or a subtraction"
DIXON_FAT = "a Dixon fat or opposed-phase image"
INTERMEDIATE = "an intermediate image of a multi-image sequence"
OTHER_ANATOMY = "an image of another part of the body"
OTHER_SEQUENCE = "a sequence or a map that has no role"
MASK = "a mask"


def compile_words(alternatives: str) -> re.Pattern[str]:
    """Return a pattern that finds any of `alternatives` as whole tokens."""
    return re.compile(rf"\b(?:{alternatives})\b")


_AGENT = (
    r"[ck]ontrast(?!siz)\w*|km|cm(?<!\d cm)|mdc|pdc|cte|civ|gd|gad|gado|gadol\w+|"
    r"gad[oa]v\w+|gadob\w+|gadot\w+|"
    r"gadop\w+|gadod\w+|gadox\w+|ce|dotarem|multihance|prohance|magnevist|magnescope|clariscan|omniscan|"
    r"optimark|vueway|elucirem|artirem|dotagraf|cyclolux|inj|inje\w+|inyec\w+|iv|enh|enhanced|enhancement"
)
_NEGATION = (
    r"pre|prae|before|prior to|non?|not|un|without|wo|vor|ohne|o|kein\w*|sans|avant|sin|antes|senza|prima|"
    r"sem|zonder|voor|bez|przed|pred|utan|uten|uden|fore"
)
_AFFIRMATION = r"post|after|with|w|mit|m|nach|p|avec|apres|con|tras|dopo|com|pos|apos|met|na|med|efter|po|z"
_FILLER = r"de|di|del|du|do|the|any|mezzo|medio|meio|produit|administration|gabe"

_NOT_A_PHASE = compile_words(
    r"(pre|prae|post|pos|before|after|vor|nach) ?(op|oper\w*|surg\w*|chir\w*|"
    r"resec\w*|biops\w*|rt|crt|radi\w*|"
    r"chemo\w*|treat\w*|therap\w*|tx|proc\w*|scan|sat|fossa|pulse)"
    r"|(without|wo|non?|ohne|sans|sin) (fs|fat\w*|sat|fc|flow|mtc?|gap|angle|filter|skull|moco|sel\w*|reg\w*)"
    r"|(phase|high|low|tissue|wm|gm|multi) contrast"
)
_BOTH_PHASES = compile_words(
    r"(with and without|without and with|mit und ohne|ohne und mit|sans et avec|avec et sans|sin y con|"
    rf"con y sin|senza e con)( ({_AGENT}))*"
)
_PRE_CONTRAST = compile_words(
    rf"({_NEGATION})( ({_FILLER}))*( ?({_AGENT}|c))(( ({_FILLER}))* ({_AGENT}))*|"
    rf"({_AGENT}) (free|off|neg\w*|none)"
    r"|pre|prae|before|nativ\w*|nat|natif|plain|without|wo|ohne|sans|senza|simple|basale|blanco|nc|t1n|"
    r"kontrastsiz|non$"
)
_POST_CONTRAST = compile_words(
    rf"(({_AFFIRMATION}) ?)?({_AGENT})|post|pos$|after|ct1|(?<=t1 )c|(?<=t1w )c|(?<=t1wi )c|(?<=\w )c$"
)

_T1CE_ABBREVIATION = re.compile(r"(?<![a-z0-9])(t1w?(ce?|gd|gad)|ct1)(?![a-z0-9])", re.IGNORECASE)

_LOCALISER = compile_words(
    r"\w*locali[sz]\w*|lokali\w*|\w*scout\w*|\w*survey\w*|loc|locator|3 ?pl(ane)?|tri ?plan\w*|aahead\w*|"
    r"smartbrain|uebersicht|reperage|cal|calibration|refscan"
)
_HEAD = compile_words(r"head|brain|kopf|\w*hirn|schaedel|cerebr\w*|crane|craneo|cranio|encefalo")
_OTHER_ANATOMY = compile_words(
    r"[ctl]?spine|[hbl]ws|\w*wirbel\w*|myelon|cervical|thoracic|lumbar|neck|hals|chest|breast|abdomen|liver|"
    r"leber|pelvis|becken|prostat[ae]|knee|knie|shoulder|schulter|hip|heart|extremity|rachis|columna"
)
_REFORMAT = compile_words(
    r"sub(?! ?\d\d)|subtra\w*|soustr\w*|sustrac\w*|sottra\w*|mip|minip|mnip|"
    r"reformat\w*|rfmt|reko\w*|screen ?save"
)
_OTHER_SEQUENCE = compile_words(
    r"\w?swi\w*|swan|venobold|fsbb|h[ae]+mo|tof\w*|mr[av]|\w*angio\w*|pca|\w*asl|fmri|bold|resting\w*|dce|"
    r"ktrans|(field|t1|t2|b0|b1) ?map\w*|t1 ?rho|t1w? t2w? ratio|ciss\w*|ci3d|fiesta|stir|e ?adc|exponential|"
    r"exp(?= (adc|dwi|diff))|(?<=(adc|dwi) )exp|exp$|col ?fa|colou?r\w*|(rel|r)?(cbf|mtt)|ttp|tmax|pbp|gbp|"
    r"svs|csi|mrs|part (phase|real|imag)|(dti|dwi)( \w+)* (ad|rd|tr|md|l[123]|v[123]|"
    r"mo)$|dsc( \w+)* (ph|psr)$"
)
_MASK = compile_words(r"\w*mask\w*|seg|segm\w*|dseg|probseg|pve|roi|voi|labels?|labelmap|contours?|overlay")
_DIXON = compile_words(r"\w*dixon\w*|ideal|flex|lava|vibe|wfs")
_FAT_IMAGE = re.compile(
    r"\b(opp|opposed|out ?(of )?phase|outphase|fat (only|image|fraction))\b|"
    r"^fat (?!sat|sup)|(?<!no) (fat|fett)$"
)
_DIXON_FAT_SUFFIX = re.compile(r"\b(f|ff|op|oop|out|fat(?! ?(sat|sup))|fett)\b")
_INTERMEDIATE = compile_words(r"inv ?[12]|ti[12]|phs|qalas|mdme|vfa|despot\w*|t1 images|mp2rage( \w+)* div")
# Perfusion and diffusion series may be named so too.
_NOT_PLAIN_T2 = compile_words(r"t2 ?star\w*|t2w? (ffe|gre|fl[23]d)|dir")
_ADC = compile_words(r"d?adc\w*|apparent diffusion|diffusionskoeff\w*|(average|avg) dc|avdc")
_FA = re.compile(r"\b(d?fa\b(?! ?\d)|fractional aniso|fraktionelle aniso)")
_CBV = compile_words(r"(rel|r|n)?cbv\w*|blood volume")
_DIFFUSION = compile_words(r"(iso|[des])?(dwi|dti)\w*|dw|diff\w*|difus\w*|resolve|trace\w*|tensor|s?b ?1000")
_PERFUSION = compile_words(r"dsc|pwi|perf\w*|presto")
_T1 = compile_words(r"(3d|[sevc])?t1(?!\d)\w*|unit1|(me)?mp ?2?rage|bravo|f?spgr|tfl\w*|vibe|thrive")
_T2 = compile_words(r"(3d|[sev])?t2(?!\d)\w*")
_FLAIR = compile_words(r"\w*flair\w*|t2f|dark ?fluid|da fl|tirm|spcir|fluid attenuated")

_MAP_SYNONYMS = {"cho": "cho|choline", "cr": "cr|creatine", "lactate": "lactate|lac"}
_MAP_PATTERNS = {
    role: compile_words(_MAP_SYNONYMS.get(role, role.replace("_", " ")))
    for role, image_role in IMAGE_ROLES.items()
    if image_role.kind != "anatomy" and role not in ("dwi", "dsc", "adc", "fa", "cbv")
}


@dataclass(frozen=True)
class SeriesName:
    """What a description or a file name states. A DICOM header may add to it or overrule it."""

    words: str
    """The result of `tokenise_name`."""
    terms: frozenset[str]
    """The roles whose terms occur in the name. Every T1 is "t1"."""
    phase: ContrastPhase | None
    exclusion: str
    """What the series is, if that rules out its roles: `LOCALISER`, `REFORMAT` and so on."""

    @property
    def anatomy(self) -> str | None:
        """The weighting: "t1", "t2", "flair" or None. GE's "T1 FLAIR" and Siemens's "t1_tirm" are T1."""
        weightings = self.terms & {"t1", "t2"}
        if _NOT_PLAIN_T2.search(self.words):
            return None
        if weightings == {"t1"}:
            return "t1"
        return "flair" if "flair" in self.terms else "t2" if weightings == {"t2"} else None

    @property
    def is_other_weighting(self) -> bool:
        """Whether it is T2* or double inversion recovery, which the timings could pass for T2 or FLAIR."""
        return bool(_NOT_PLAIN_T2.search(self.words))

    @property
    def role(self) -> str | None:
        """The role by the name alone. A T1 is "t1" unless `phase` is "post"."""
        if self.exclusion and (self.exclusion != REFORMAT or not self.terms & {"adc", "fa", "cbv"}):
            return None
        if "fa" in self.terms and "t1" not in self.terms:
            return "fa"
        maps = self.terms & _MAP_PATTERNS.keys()
        if role := next(
            (role for role in ("adc", "dwi", "cbv_corrected", "cbv") if role in self.terms), None
        ):
            return role
        if self.anatomy == "t1":
            return "t1ce" if self.phase == "post" else "t1"
        if self.anatomy and "dsc" not in self.terms:
            return self.anatomy
        # "cho_width" also contains "cho", and "mrsi_cho" is the map.
        maps -= {role.split("_")[0] for role in maps if "_" in role}
        if len(maps) > 1:
            maps -= {"mrsi"}
        return min(maps) if len(maps) == 1 else "dsc" if "dsc" in self.terms and not maps else None

    @property
    def protocol_words(self) -> frozenset[str]:
        """The words apart from those of the contrast phase, to match a T1 with its repeat."""
        words = _POST_CONTRAST.sub(" ", _PRE_CONTRAST.sub(" ", self.words))
        return frozenset(words.split()) - {"clause", "repeat", *_AFFIRMATION.split("|")}


@lru_cache(maxsize=4096)
def parse_series_name(name: str) -> SeriesName:
    """Classify a DICOM series description, or a file name without its suffix."""
    words = tokenise_name(name)
    patterns = {"t1": _T1, "t2": _T2, "flair": _FLAIR, "adc": _ADC, "fa": _FA, "cbv": _CBV}
    patterns |= {"dwi": _DIFFUSION, "dsc": _PERFUSION, **_MAP_PATTERNS}
    terms = {role for role, pattern in patterns.items() if pattern.search(words)}
    phase = _parse_phase(words)
    # In pre_t1ce, "pre" can only be the visit.
    if phase == "conflict" and _T1CE_ABBREVIATION.search(name):
        phase = _parse_phase(re.sub(r"\b(pre|before)\b", "-", words))
    return SeriesName(words, frozenset(terms), phase, _find_exclusion(words, terms))


def infer_image_role(name: str) -> str | None:
    """Return the image role that the file name `name` states, or None."""
    parsed = parse_series_name(name)
    return None if (parsed.role, parsed.phase) == ("t1", "conflict") else parsed.role


def is_mask_name(name: str) -> bool:
    """Return whether the file name `name` has a word that denotes a mask."""
    return not MASK_WORDS.isdisjoint(tokenise_name(name).split())


def is_other_anatomy(*names: str) -> bool:
    """Return whether the first of `names` that states a part of the body states one other than the head."""
    for words in map(tokenise_name, names):
        if _HEAD.search(words) or _OTHER_ANATOMY.search(words):
            return not _HEAD.search(words)
    return False


def _parse_phase(words: str) -> ContrastPhase | None:
    # "With and without contrast" describes the study, so another word may describe the series.
    words, both_count = _BOTH_PHASES.subn("-", _NOT_A_PHASE.sub("-", words))
    words, pre_count = _PRE_CONTRAST.subn("-", words)
    is_post = bool(_POST_CONTRAST.search(words))
    if bool(pre_count) != is_post:
        return "post" if is_post else "pre"
    return "conflict" if is_post or both_count else None


def _find_exclusion(words: str, terms: set[str]) -> str:
    is_anatomy = bool(terms & {"t1", "t2", "flair"})
    if _LOCALISER.search(words):
        return LOCALISER
    if _OTHER_ANATOMY.search(words) and not _HEAD.search(words):
        return OTHER_ANATOMY
    if _OTHER_SEQUENCE.search(words) and not ("mrs" in words.split() and terms & _MAP_PATTERNS.keys()):
        return OTHER_SEQUENCE
    if _MASK.search(words) and "masked" not in words.split():
        return MASK
    if is_anatomy and (
        _FAT_IMAGE.search(words) or (_DIXON.search(words) and _DIXON_FAT_SUFFIX.search(words))
    ):
        return DIXON_FAT
    if _INTERMEDIATE.search(words):
        return INTERMEDIATE
    return REFORMAT if _REFORMAT.search(words) else ""
