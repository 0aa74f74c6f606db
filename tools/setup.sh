# The steps that run.sh, test.sh and .ci/run share. They write only to standard error and never
# read standard input, which both belong to lode.
# shellcheck shell=bash

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$root/build
PATH=$PATH:/usr/local/cuda/bin

say() { echo "$*" >&2; }
have() { command -v "$1" >/dev/null; }

# install_packages REQUIREMENT... installs whatever is missing of these.
install_packages() {
  if ! have apt-get; then
    say "This system has no apt-get. If the build fails, install its equivalents of: $*"
    return
  fi
  local plan
  if plan=$(apt-get --simulate satisfy --no-install-recommends "$@" 2>/dev/null) &&
    ! grep -q '^Inst ' <<<"$plan"; then
    return
  fi
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get --quiet --yes)
  if ((EUID != 0)); then apt=(sudo "${apt[@]}"); fi
  say "Installing missing packages with apt-get"
  "${apt[@]}" update || say "Going on with the package lists that are there"
  "${apt[@]}" satisfy --no-install-recommends "$@" || {
    say "Could not install the packages. Lode needs Debian 12, Ubuntu 24.04 or later, and sudo."
    return 1
  }
} >&2 </dev/null

# Prints the compute capabilities of the NVIDIA cards present, such as 86, one on each line.
cards() {
  nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null </dev/null |
    sed -n 's/^\([0-9]*\)\.\([0-9]\)$/\1\2/p' | sort -u || true
}

# Prints those of the cards for which kernels can be built, such as 86;90.
cuda_archs() {
  local card archs=
  for card in $(cards); do
    if ! have nvcc; then
      say "Found an NVIDIA card but no CUDA toolkit, so Lode will run on the CPU."
      say "To use the card, install the toolkit, put nvcc on the PATH and run this again."
      break
    elif ! grep -qx "compute_$card" <<<"$(nvcc --list-gpu-arch)"; then
      say "This CUDA toolkit cannot build for compute capability $card, so that card stays unused."
    else
      archs+=${archs:+;}$card
    fi
  done
  echo "$archs"
}

# configure [CMAKE_OPTION...] prepares build/, unless nothing has changed since the last time.
configure() {
  local packages options stamp=$build/configured-with
  mapfile -t packages < <(grep -v '^#' "$root/packages.txt")
  options=("-DLODE_CUDA_ARCHS=$(cuda_archs)" "$@")
  if have ccache; then options+=(-DCMAKE_CXX_COMPILER_LAUNCHER=ccache); fi
  local wanted="$root ${packages[*]} ${options[*]}"
  if [[ -f $stamp && $(<"$stamp") == "$wanted" ]]; then return; fi
  install_packages "${packages[@]}"
  cmake -S "$root" --preset default --log-level=WARNING "${options[@]}"
  echo "$wanted" >"$stamp"
} >&2 </dev/null

# compile TARGET...
compile() {
  cmake --build "$build" --parallel "$(nproc)" --target "$@"
} >&2 </dev/null

# python_environment FOLDER REQUIREMENTS_FILE makes a virtual environment with these packages.
python_environment() {
  if cmp --quiet "$2" "$1/requirements.txt"; then return; fi
  install_packages python3-venv
  PATH=/usr/bin:$PATH python3 -m venv --clear "$1"
  "$1/bin/pip" install --quiet --disable-pip-version-check --requirement "$2"
  cp "$2" "$1/requirements.txt"
} >&2 </dev/null
