#!/usr/bin/env bash
# Set up whatever is missing, then open the synthetic demo. Arguments go to `gbmviewer demo`.
here=$PWD
source "$(dirname "$0")/setup.sh"
install_system_packages $QT_PACKAGES
install_gbmviewer .
gbmviewer=$PWD/.venv/bin/gbmviewer
cd "$here"
exec "$gbmviewer" demo "$@"
