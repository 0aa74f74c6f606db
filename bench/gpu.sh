#!/usr/bin/env bash
# Checks and times Lode on full-size stand-ins, with everything resident on the GPU.
#
#     bench/gpu.sh LODE FOLDER PACK...
#
# Each stand-in is written to FOLDER, which should be in memory, and removed afterwards. Every run
# must generate the stand-in's expected ids. Needs Python with numpy.
set -euo pipefail
lode=$1 folder=$2
shift 2

for pack in "$@"; do
  model=$folder/$pack
  echo "== $pack"
  python3 "$(dirname "$0")/standin/standin.py" "$pack" "$model" >/dev/null
  bench() {
    echo "-- $*"
    "$lode" bench "$model" --device gpu --max-context 8k --prefill 4096 \
      --tokens "$model/prompt-$length.txt" --expect "$model/expect-$length.txt" "$@"
  }
  # The expected ids would survive a broken layer, so each layer is compared with the reference too.
  "$lode" verify "$model" --device gpu --tokens "$model/prompt-64.txt"
  length=4096
  bench --spec 1 --profile
  bench --spec 4 --spec-min-p 0 --suffix-draft 0 --profile
  bench --spec 4 --spec-min-p 0 --suffix-draft 0 --temperature 1 --top-k 20 --top-p 0.95 --seed 1
  bench -n 2 --addition 64
  length=32768
  bench -n 2 --max-context 33k --profile
  rm -r "$model"
done
