#!/usr/bin/env bash
# Installs missing packages, builds build/lode for the cards present, and runs it with the arguments
# given. With none, it runs `lode serve`. For a card without a CUDA toolkit, it offers to install one.
set -euo pipefail
source "$(dirname "$0")/tools/setup.sh"

prepare_cards
configure
compile lode
exec "$build/lode" "${@:-serve}"
