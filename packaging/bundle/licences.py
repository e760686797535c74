"""Finds the licence of each file that goes into the bundle, and refuses the unknown and the GPL."""

import re
import shutil
import subprocess
import sysconfig
import tomllib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from importlib.metadata import Distribution, distribution, distributions
from pathlib import Path

from packaging.utils import canonicalize_name

_HERE = Path(__file__).parent
_REVIEWED = tomllib.loads((_HERE / "licences.toml").read_text(encoding="utf-8"))
_STDLIB = Path(sysconfig.get_path("stdlib")).resolve()
_NOTICE = re.compile(r"(?i)licen[cs]e|copying|notice")
# A library, a font or an image seldom has the licence of the package that carries it.
_FOREIGN = re.compile(r"^lib(?!.*cpython).*\.so(\.\d+)*$|\.(dll|dylib|ttf|otf|afm|nii\.gz)$")
# The LGPL is written as an addition to the GPL.
_STANDARD_NAMES = {"LGPL-3.0-only": ("LGPL-3.0", "GPL-3.0"), "LGPL-2.1-or-later": ("LGPL-2.1",)}

_PAGE = """\
# Licences

What the [standalone bundle](installing.md#the-bundle) holds besides gbmviewer. `packaging/bundle.sh` writes
this page from the files that it collects, and stops at a file of unknown origin or licence, or under the
plain GPL. The texts are in the bundle's `licences` folder. Lower-case names are Python distributions; the
rest are libraries, fonts and data.

| Licence | Of |
|---|---|
{rows}

- **LGPL.** Qt, PySide6 and libquadmath are separate libraries in `_internal`, unchanged but for their
  symbol tables, and can be replaced. The source of [Qt and
  PySide6](https://download.qt.io/official_releases/) and of [GCC](https://gcc.gnu.org/releases.html) is
  with their makers.
- **GPL with an exception.** The GCC runtime and PyInstaller's bootloader may be shipped with a program
  under any licence.
- **ICBM152.** The template is © 1993–2004 Louis Collins, McConnell Brain Imaging Centre, Montreal
  Neurological Institute, McGill University, free for any use with that notice.
- **Segmentation weights.** They are fitted to BraTS scans, and are for non-commercial research, with the
  citations in the [model card](model-card.md#data-credit-and-terms). This holds for every installation.
- This software is based in part on the work of the Independent JPEG Group and of the FreeType Project.
- **Not itemised:** code that a maker compiled into its own library, as Qt, ITK and pydantic-core do. Where
  a wheel has no notice for a part, as for those inside VTK's, the folder has the licence's standard text
  without the copyright line.
"""


@dataclass
class Component:
    licence: str
    texts: set[Path] = field(default_factory=set)


def find_components(files: Iterable[Path]) -> dict[str, Component]:
    """Of files where they are installed. Exits, naming each that may not be shipped."""
    owners = {Path(str(file.locate())).resolve(): one for one in distributions() for file in one.files or ()}
    found = {"Python": Component("PSF-2.0", {_STDLIB / "LICENSE.txt"})}
    problems = []
    for file in files:
        owner, part = owners.get(file.resolve()), _part(file)
        in_python = _STDLIB in file.resolve().parents and "site-packages" not in file.parts
        if not (part or ((owner or in_python) and not _FOREIGN.search(file.name))):
            problems.append(f"{file}: its licence is unknown")
        if file.name.startswith(("readline.", "_gdbm.")):
            problems.append(f"{file}: it links to a library under the GPL")
        if owner and (name := canonicalize_name(owner.name)) not in (*found, "gbmviewer"):
            found[name] = Component(_licence(owner), _texts(owner))
        if part:
            component = found.setdefault(part, Component(_REVIEWED["parts"][part]["licence"]))
            component.texts.update(_HERE.glob(f"notices/{part}.txt"))
            if not owner and part != "Python":
                component.texts.add(_system_copyright(file))
    problems += [f"{name}: {one.licence}" for name, one in found.items() if not is_allowed(one.licence)]
    if problems:
        raise SystemExit(
            "\n".join([*problems, "Leave these out of the bundle, or review them in licences.toml."])
        )
    return found


def is_allowed(expression: str) -> bool:
    """Each licence of an SPDX expression must be. A choice that offers the GPL is made in licences.toml."""
    return set(_terms(expression)) <= set(_REVIEWED["allowed"])


def write_licences(components: dict[str, Component], folder: Path) -> None:
    """A folder of notices for each component, the standard texts, and the table as README.md."""
    (folder / "standard").mkdir(parents=True)
    by_licence = defaultdict(list)
    for name, component in sorted(components.items(), key=lambda item: item[0].lower()):
        by_licence[component.licence].append(name)
        for number, text in enumerate(sorted(component.texts), 1):
            (folder / name).mkdir(exist_ok=True)
            shutil.copyfile(text, folder / name / f"{number:02}-{text.name}")
    templates = Path(str(distribution("spdx").locate_file("spdx/data")))
    for term in {term for licence in by_licence for term in _terms(licence)}:
        # Those that it lacks are among the notices.
        for name in _STANDARD_NAMES.get(term, (term,)):
            for template in templates.glob(f"{name}.txt"):
                text = re.sub(r"<<var;.*?original=(.*?);match=.*?>>", r"\1", template.read_text("utf-8"))
                (folder / "standard" / template.name).write_text(re.sub("<<.*?>>", "", text), "utf-8")
    rows = (f"| {licence} | {', '.join(names)} |" for licence, names in sorted(by_licence.items()))
    (folder / "README.md").write_text(_PAGE.format(rows="\n".join(rows)), "utf-8")


def _terms(expression: str) -> list[str]:
    return [term.strip("() ") for term in re.split(" AND | OR ", expression)]


def _part(file: Path) -> str | None:
    for name, part in _REVIEWED["parts"].items():
        if any(fnmatchcase(file.name, pattern) for pattern in part["files"].split()):
            return name
    return None


def _licence(owner: Distribution) -> str:
    for licence, names in _REVIEWED["distributions"].items():
        if canonicalize_name(owner.name) in names:
            return licence
    return owner.metadata.get("License-Expression") or "its licence is unknown"


def _texts(owner: Distribution) -> set[Path]:
    return {
        Path(str(file.locate()))
        for file in owner.files or ()
        if _NOTICE.search(str(file)) and file.suffix not in (".py", ".pyc")
    }


def _system_copyright(library: Path) -> Path:
    owner = subprocess.check_output(["dpkg-query", "--search", f"*/{library.name}"], text=True)
    return Path("/usr/share/doc", owner.split(":")[0], "copyright")
