#!/usr/bin/env bash
# Sets up as run.sh does, and runs every test that this machine can. Arguments go to CMake.
set -euo pipefail
source "$(dirname "$0")/tools/setup.sh"

prepare_cards
configure "$@"
compile all
python_environment "$build/venv" "$root/tests/python/requirements.txt"

# The tests must not change which model `lode serve` starts with.
export XDG_STATE_HOME=$build/test-state
status=0
ctest --test-dir "$build" --parallel "$(nproc)" --timeout 600 --output-on-failure --no-tests=error ||
  status=1
"$build/venv/bin/pytest" --quiet -rs "$root/tests/python" || status=1

if [[ -z $(cards) ]]; then
  say "This machine has no NVIDIA card: the GPU tests listed above as not run were skipped."
elif [[ -z $(cuda_archs) ]]; then
  say "No kernels were built for the card: the GPU tests listed above as not run were skipped."
fi
exit "$status"
