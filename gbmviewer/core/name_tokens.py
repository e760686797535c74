"""Splitting a series description or a file name into lower-case ASCII tokens."""

import re
import unicodedata
from functools import lru_cache

_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ı": "i", "ł": "l"})

# Scripts without spaces or Latin letters. The longer term comes first.
_TRANSLATIONS = (
    (r"术前|術前|수술 ?전", "preop"),
    (r"术后|術後|수술 ?후", "postop"),
    (r"[非未无無不](增强|増強|增強|强化|造影)|(增强|增強|造影)前|平扫|平掃|単純|조영 ?전|비조영", "native"),
    (r"натив\w*", "native"),
    (
        r"(增强|増強|增強|强化|強化|造影)[后後]?|조영( ?후|증강)?|контраст[а-я]*|(?<![а-я])к[ув](?![а-я])",
        "contrast",
    ),
    (r"(?<![а-я])(без|до)(?![а-я])", "without"),
    (r"т(?=[12])", "t"),
    (r"弥散|扩散|拡散|확산|диффуз[а-я]*", "dwi"),
    (r"灌注|灌流|관류|перфуз[а-я]*", "perfusion"),
    (r"定位", "localizer"),
)
# In Japanese, 強調 is "weighted", so it is not listed above.

_AGENT_SIGN = r"(?:c|k|ce|gd|gad|gado|km|cm|mdc|iv)"
_SIGNS = (
    (r"t2w?\s?\*", " t2star "),
    (r"(?<![a-z])w/?[ _]?(?:and|&|\+|/|-)?[ _]?w/?o(?![a-z])|\+/-", " with and without "),
    (r"w/o|(?<![a-z])s/c(?![a-z])", " without "),
    (r"(?<![a-z])c/c(?![a-z])", " contrast "),
    (rf"{_AGENT_SIGN}\s?\(-\)|\(-\)\s?{_AGENT_SIGN}(?![a-z])", " native "),
    (rf"(?<![a-z0-9])-\s?c(?![a-z])(?<!- c)|(?<![a-z0-9])-{_AGENT_SIGN}(?![a-z])", " native "),
    (rf"(?<![a-z]){_AGENT_SIGN}-(?![a-z0-9])", " native "),
    # Sites write T1-C both for "minus contrast" and for T1C.
    (r"(?<=t1)(?:wi?)?-c(?![a-z0-9])", " with and without "),
    (rf"\+[\s_]?{_AGENT_SIGN}(?![a-z])|(?<![a-z]){_AGENT_SIGN}\s?\(?\+|(?<=t1)(?:wi?)?\s?\+$", " contrast "),
    (r"(?<![a-z0-9])(?:sub|ses)-[a-z0-9]+", " "),
    (r"(?<![a-z0-9])ce-(?:no[a-z]*|false|nativ[a-z]*|pre[a-z]*|off)", " native "),
    (r"processed[ _]?cap[a-z]*", " "),
    # After a colon or a bracket, "processed" or "op" does not complete a preceding "post".
    (r"[:;|(\[]", " _clause_ "),
)

_ANCHORS = (
    r"t[12](?:wi?)?(?!\d(?!d))|flair|mp2?rage|bravo|f?spgr|dwi|adc|pre|prae|post|non|[ck]ontrast[eo]?|"
    r"gad|gado|gadolinium|gadovist|dotarem|gd|km|mdc|nativ[eo]?"
)
_MORPHEMES = re.compile(
    rf"{_ANCHORS}|[23]d|ax|axial|tra|sag|sagittal|cor|coronal|fs|fatsat|[ft]?se|tfe|ffe|vibe|space|cube|iso|"
    r"vol|nav|weighted|with|without|wo|no|mit|ohne|nach|vor|avec|sans|con|sin|senza|after|before|ce|"
    r"enhanced|inj|op|rt|sat|scan|processed|map|mask|seg|sub|mip|mpr|dixon|star|\d+(?:mm)?"
)
_MAX_COMPOUND_LENGTH = 40


@lru_cache(maxsize=4096)
def tokenise_name(name: str) -> str:
    """Return the tokens of `name` between single spaces.

    Signs such as +C and non-Latin terms become words, and run-together words are split: "T1postGd" gives
    "t1 post gd".
    """
    text = unicodedata.normalize("NFKC", name).casefold().translate(_UMLAUTS).replace("−", "-")
    if not text.isascii():
        for pattern, word in _TRANSLATIONS:
            text = re.sub(pattern, word if word == "t" else f" {word} ", text)
        text = "".join(
            char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char)
        )
    for pattern, words in _SIGNS:
        text = re.sub(pattern, words, text)
    return " ".join(word for token in re.findall(r"[a-z0-9]+", text) for word in _split_compound(token))


def _split_compound(token: str) -> list[str]:
    """Return the fewest known words that spell `token`, if one is an MRI term; else `token` itself."""
    if len(token) > _MAX_COMPOUND_LENGTH or not re.search(_ANCHORS, token) or re.fullmatch(r"set\d+", token):
        return [token]
    splits: dict[int, list[str]] = {0: []}
    for end in range(1, len(token) + 1):
        options = [
            [*words, token[start:end]]
            for start, words in splits.items()
            if _MORPHEMES.fullmatch(token[start:end]) or (end == len(token) and token[start:] == "c")
        ]
        if options:
            splits[end] = min(options, key=len)
    words = splits.get(len(token), [token])
    return [token] if re.search(r"\bt[12] \d+\b", " ".join(words)) else words
