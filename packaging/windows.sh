#!/usr/bin/env bash
# Cross-builds build-windows/lode-VERSION-windows-x64.zip on Debian. Arguments go to CMake.
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "$0")/../tools/setup.sh"

build=$root/build-windows
libraries=$build/libraries
sources=$build/sources
triplet=x86_64-w64-mingw32
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
# Debian's sources predate the GCCs that made errors of old C's warnings.
export CFLAGS="-std=gnu17 -fpermissive"
if have ccache; then export CMAKE_C_COMPILER_LAUNCHER=ccache CMAKE_CXX_COMPILER_LAUNCHER=ccache; fi

# apt-get, with lists of its own that name the source packages of the system's Debian mirrors.
apt_sources() {
  apt-get --quiet=2 -o Dir::Etc::SourceList="$sources/sources.list" -o Dir::Etc::SourceParts=- \
    -o Dir::State::Lists="$sources/lists" -o Dir::Cache="$sources/lists" "$@"
}

list_sources() {
  local keys=/usr/share/keyrings/debian-archive-keyring.gpg
  mkdir -p "$sources/lists/partial"
  apt-get indextargets --format "deb-src [signed-by=$keys] \$(REPO_URI) \$(RELEASE) main" \
    'Created-By: Packages' 'Origin: Debian' | sort -u >"$sources/sources.list"
  if [[ ! -s $sources/sources.list ]]; then
    say "apt knows no Debian mirror. Run this on Debian 12, after apt-get update."
    return 1
  fi
  apt_sources update
}

# library PACKAGE COMMAND... runs the command in Debian's source of the package, unless it has done
# so before, and keeps the licence.
library() {
  local folder=$sources/$1 stamp=$sources/$1.built
  if [[ -f $stamp && $(<"$stamp") == "$*" ]]; then return; fi
  say "== $1"
  if [[ ! -v listed ]]; then list_sources; fi
  listed=yes
  rm -rf "$folder"
  mkdir "$folder"
  (
    cd "$folder"
    apt_sources source --only-source "$1"
    cd ./*/
    "${@:2}"
    cp debian/copyright "$libraries/licences/$1"
  )
  rm -rf "$folder"
  echo "$*" >"$stamp"
}

# with_cmake OPTION...
with_cmake() {
  cmake -B windows -G Ninja --toolchain "$root/cmake/Windows.cmake" --install-prefix "$libraries" \
    --log-level=ERROR -Wno-author -DCMAKE_BUILD_TYPE=Release -DCMAKE_C_FLAGS_RELEASE="-O2 -DNDEBUG" \
    -DCMAKE_INSTALL_MESSAGE=NEVER -DBUILD_SHARED_LIBS=OFF -DCMAKE_POLICY_VERSION_MINIMUM=3.5 "$@"
  cmake --build windows --parallel "$jobs" --target install
}

# giflib has only a Makefile, which installs more than builds for Windows.
build_giflib() {
  make CC="$triplet-gcc" AR="$triplet-ar" libgif.a
  cp libgif.a "$libraries/lib"
  cp gif_lib.h "$libraries/include"
}

# Debian's source of zlib lacks the files that its builds for Windows need.
build_zlib() {
  "$triplet-gcc" -O2 -DHAVE_UNISTD_H -c ./*.c
  "$triplet-ar" rcs libz.a ./*.o
  cp libz.a "$libraries/lib"
  cp zlib.h zconf.h "$libraries/include"
}

check_tools
if ! version=$("$triplet-g++" -dumpversion) || ((${version%%[!0-9]*} < 15)); then
  say "This needs $triplet-g++ 15 or later on the PATH. docs/install.md says where to get it."
  exit 1
fi
mapfile -t packages < <(grep -v '^#' "$root/packages.txt")
install_packages "${packages[@]}" mingw-w64-common make nasm dpkg-dev

# These libraries are only headers, which must be found without Linux's beside them.
mkdir -p "$libraries"/{include,lib,licences}
ln -sf /usr/include/{boost,CLI,fmt,nlohmann} "$libraries/include"

cp /usr/share/doc/mingw-w64-common/copyright "$libraries/licences/mingw-w64"

library zlib build_zlib
library utf8proc with_cmake
library pcre2 with_cmake -DPCRE2_SUPPORT_JIT=ON -DPCRE2_BUILD_PCRE2GREP=OFF -DPCRE2_BUILD_TESTS=OFF
library curl with_cmake -DHTTP_ONLY=ON -DCURL_USE_SCHANNEL=ON -DCURL_USE_LIBSSH2=OFF \
  -DCURL_USE_LIBPSL=OFF -DCURL_ZLIB=OFF -DBUILD_CURL_EXE=OFF -DBUILD_TESTING=OFF
library giflib build_giflib
library libpng1.6 with_cmake -DPNG_SHARED=OFF -DPNG_EXECUTABLES=OFF -DPNG_TESTS=OFF
library libjpeg-turbo with_cmake -DENABLE_SHARED=OFF -DREQUIRE_SIMD=ON
library libwebp with_cmake -DWEBP_BUILD_{ANIM_UTILS,CWEBP,DWEBP,EXTRAS,GIF2WEBP,IMG2WEBP}=OFF \
  -DWEBP_BUILD_{LIBWEBPMUX,VWEBP,WEBPINFO,WEBPMUX}=OFF

say "== Lode"
options=()
if ! have nvcc; then
  say "warning: without the CUDA toolkit's nvcc, this lode.exe will run on the CPU alone."
  options=(-DLODE_CUDA_ARCHS=)
fi
cmake -S "$root" --preset windows --log-level=WARNING "${options[@]}" "$@"
cmake --build "$build" --parallel "$jobs" --target lode
cpack --config "$build/CPackConfig.cmake" -B "$build"
