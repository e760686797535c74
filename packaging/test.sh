#!/usr/bin/env bash
# Set up whatever is missing, then run the tests. Arguments go to pytest.
source "$(dirname "$0")/setup.sh"
# Xvfb and xdotool drive the real window; plastimatch and dciodvfy check our DICOM exports.
install_system_packages $QT_PACKAGES xvfb xdotool plastimatch dicom3tools
install_gbmviewer ".[dev]"
OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 PATH=$PWD/.venv/bin:$PATH exec python -m pytest -q -n auto --maxprocesses 4 --dist loadfile "$@"
