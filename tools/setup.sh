# The steps that run.sh, test.sh and .ci/run share. They write only to standard error, and read
# standard input only if it is a terminal: otherwise both belong to lode.
# shellcheck shell=bash

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$root/build
toolkit=$build/cuda
oldest_card=80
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

# Puts the compiler that prepare_cards installed, if it did, before any other.
use_own_toolkit() {
  local bin
  for bin in "$toolkit"/lib/python3*/site-packages/nvidia/cu13/bin; do
    if [[ -f $toolkit/requirements.txt && -x $bin/nvcc ]]; then PATH=$bin:$PATH; fi
  done
}
use_own_toolkit

# can_build CAPABILITY asks nvcc, which must know the card, C++20 and the GCC that it finds.
can_build() {
  (($1 >= oldest_card)) && nvcc -std=c++20 "-arch=sm_$1" -E -x cu /dev/null &>/dev/null
}

# Prints those of the cards for which kernels can be built, such as 86;90.
cuda_archs() {
  local card archs=
  for card in $(cards); do
    if can_build "$card"; then archs+=${archs:+;}$card; fi
  done
  echo "$archs"
}

# Asks once, and only at a terminal. Without a yes it fails, and says what else to do.
wants_toolkit() {
  local driver answer declined=$build/toolkit-declined
  driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader </dev/null)
  if ((${driver%%.*} < 580)); then
    say "Install a CUDA 12 toolkit that knows the card, and put nvcc on the PATH. Or update the driver"
    say "from ${driver%%.*} to 580 or later, and ./run.sh will offer to install a compiler."
  elif [[ -f $declined ]]; then
    say "To be asked about installing one again, delete $declined."
  elif [[ ! -t 0 ]]; then
    say "Run ./run.sh at a terminal to have one installed, or put your own nvcc on the PATH."
  else
    read -rp "Install NVIDIA's CUDA compiler (350 MB, under NVIDIA's licence) in $toolkit? [Y/n] " answer || answer=no
    if [[ ${answer,,} =~ ^(y|yes|)$ ]]; then return; fi
    mkdir -p "$build" && touch "$declined"
  fi
  return 1
}

# Sees to it that every NVIDIA card gets kernels, or that the user hears why not.
prepare_cards() {
  local card
  if [[ -z $(cards) ]] && has_nvidia_display; then
    say "warning: an NVIDIA card is plugged in, but nvidia-smi does not show it, so Lode will run on"
    say "the CPU. Install the driver, restart, and run this again."
  fi
  for card in $(cards); do
    if can_build "$card"; then continue; fi
    if ((card >= oldest_card)); then
      say "Found an NVIDIA card of compute capability $card, but no CUDA toolkit that builds for it."
      if have nvcc; then say "If yours is too old for this GCC, name an older g++ in NVCC_CCBIN."; fi
      if wants_toolkit; then
        python_environment "$toolkit" "$root/tools/cuda-compiler.txt"
        use_own_toolkit
      fi
    else
      say "Found an NVIDIA card of compute capability $card, and Lode needs $oldest_card or more."
    fi
    can_build "$card" || say "warning: that card stays unused. Without another, Lode runs on the CPU."
  done
}

has_nvidia_display() {
  local device
  for device in /sys/bus/pci/devices/*; do
    if grep -qsx 0x10de "$device/vendor" && grep -qs ^0x03 "$device/class"; then return; fi
  done
  return 1
}

# Debian 12 and Ubuntu 24.04 do not package them, so they are not installed here.
check_tools() {
  local version
  version=$(cmake --version 2>/dev/null | sed -n 's/^cmake version //p') || true
  if ! printf '%s\n' 4.4 "$version" | sort --check=quiet --version-sort; then
    say "Lode needs CMake 4.4 and GCC 16 on the PATH, and found ${version:+CMake }${version:-no CMake}."
    say "docs/install.md says where to get them."
    return 1
  fi
}

# configure [CMAKE_OPTION...] prepares build/, unless nothing has changed since the last time.
configure() {
  local packages archs options stamp=$build/configured-with
  mapfile -t packages < <(grep -v '^#' "$root/packages.txt")
  archs=$(cuda_archs)
  options=("-DLODE_CUDA_ARCHS=$archs" "$@")
  if [[ -n $archs ]]; then options+=("-DLODE_NVCC=$(command -v nvcc)"); fi
  if have ccache; then options+=(-DCMAKE_CXX_COMPILER_LAUNCHER=ccache); fi
  local wanted="$root ${packages[*]} ${options[*]}"
  if [[ -f $stamp && $(<"$stamp") == "$wanted" ]]; then return; fi
  check_tools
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
