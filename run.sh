#!/usr/bin/env bash
# Installs missing packages, builds build/lode for the cards present, and runs it with the arguments
# given. With none, it runs `lode serve`.
set -euo pipefail
source "$(dirname "$0")/tools/setup.sh"

configure
compile lode
exec "$build/lode" "${@:-serve}"
