# Sourced by the other scripts here. It installs only what is missing: system libraries through apt,
# and gbmviewer with its pinned dependencies into .venv.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
PYTHON=${PYTHON:-python3}

QT_PACKAGES="libgl1 libegl1 libgl1-mesa-dri libglib2.0-0 libfontconfig1 fonts-dejavu-core libdbus-1-3
  libxkbcommon-x11-0 libxcb-cursor0 libxcb-icccm4 libxcb-keysyms1 libxcb-shape0 libxcursor1"

install_system_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "There is no apt-get here. If the window does not open, install the equivalents of:" "$@" >&2
    return
  fi
  local present missing=() package sudo=""
  # Newer releases rename some of these, and then provide the old name.
  present=$(dpkg-query -W -f '${db:Status-Status} ${Package} ${Provides}\n' | grep '^installed ' | tr ' ,' '\n\n')
  for package in "$@"; do
    grep -qxF "$package" <<<"$present" || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  [ "$(id -u)" = 0 ] || sudo=sudo
  echo "Installing ${missing[*]}" >&2
  $sudo apt-get update -qq
  $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# The arguments are the virtual environment's folder, and what pip is to install there.
install_into() {
  if ! "$PYTHON" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "gbmviewer needs Python 3.11 or later. Name one with PYTHON=python3.12, for example." >&2
    exit 1
  fi
  "$PYTHON" -c 'import ensurepip' 2>/dev/null || install_system_packages python3-venv
  echo "Installing gbmviewer into $1. The first time takes a few minutes." >&2
  "$PYTHON" -m venv "$1"
  "$1/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile -c packaging/constraints.txt "${@:2}"
}

# The argument is "." or ".[dev]".
install_gbmviewer() {
  local stamp=".venv/installed$1" wanted
  wanted=$(pwd | cat - pyproject.toml packaging/constraints.txt | cksum)
  [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ] || return 0
  install_into .venv -e "$1"
  # Compiled now, so that the first start and the first line drawn are quick.
  .venv/bin/python -m compileall -qq -j 0 gbmviewer .venv/lib || true  # some packages ship templates
  .venv/bin/python -c 'from gbmviewer.analysis.segmentation.methods import compile_otsu_kernels as run; run()'
  echo "$wanted" >"$stamp"
}
