#!/usr/bin/env bash
# Times Lode on full-size stand-ins whose experts do not fit the card.
#
#     bench/offload.sh LODE RAM_FOLDER DISK_FOLDER [CASE...]
#
#     kernels   cpu_experts, if it lies beside LODE; against ggml's if GGML names a libggml-cpu.so
#     12gb      gsq-q2_0 in 11,500 MiB of VRAM
#     24gb      in 23,500 MiB
#     no-link   in 11,500 MiB, with --pcie-frac 0
#     table     with the n-gram table on the disk, cold
#     prompts   64 tokens after a context of 4K, and prompts of 32K and 128K
#     8gb       in 7,000 MiB and 20 GiB of RAM, with the rest on the disk and a Q8_0 draft layer
#     disk      in 11,500 MiB and 6 GiB of RAM, with the rest on the disk, cold
#     iq3       gsq-iq3_s in 11,500 MiB
#
# The default is all, once each; REPEAT=3 gives medians. Every run must generate the stand-in's
# expected ids, and one that fails does not stop the others. It needs Python with numpy, 110 GB of
# RAM of which RAM_FOLDER may take 56, and 42 GB in DISK_FOLDER. It leaves nothing in either.
set -uo pipefail
(($# >= 3)) || { sed -n '2,/^set/s/^# \?//p' "$0"; exit 2; }
lode=$1
ram=$(mktemp -d -p "$2") && disk=$(mktemp -d -p "$3") || exit
shift 3
cases=" ${*:-kernels 12gb 24gb no-link table prompts 8gb disk iq3} "
trap 'wait; rm -r "$ram" "$disk"' EXIT
status=0
q2=$ram/q2 weights=model-00001-of-00002.gguf table=model-00002-of-00002.gguf

wanted() {
  for name; do [[ $cases == *" $name "* ]] && return; done
  return 1
}

standin() {
  nice python3 "$(dirname "$0")/standin/standin.py" "$@" --sparse-table >/dev/null
}

# Writes every byte, and leaves none in the file cache.
store() {
  timeout 90 dd if="$1" of="$2" bs=32M status=none oflag=direct 2>/dev/null ||
    timeout 90 dd if="$1" of="$2" bs=32M status=none oflag=nocache conv=fsync
}

# In MB/s, with 16 direct reads under way.
disk_rate() {
  local start
  start=$(date +%s%N)
  seq 0 2000 30000 | xargs -P 16 -I SKIP \
    dd if="$1" of=/dev/null bs=1M count=96 skip=SKIP iflag=direct status=none &&
    echo $((16 * 96 * 1048576 * 1000 / ($(date +%s%N) - start)))
}

# measure TITLE MODEL PROMPT OPTION...: later options replace the usual ones.
measure() {
  local title=$1 model=$2 prompt=$3
  shift 3
  echo "== $title (at $SECONDS s)"
  timeout $((60 * ${REPEAT:-1})) "$lode" bench "$model" --device gpu --threads 6 \
    --vram-limit-mib 11500 --max-context 32k --repeat "${REPEAT:-1}" \
    --tokens "$model/prompt-$prompt.txt" --expect "$model/expect-$prompt.txt" "$@" \
    >"$ram/report" 2>&1 || { echo "FAILED with status $?"; status=1; }
  grep -vE '^$|^output SHA|^All outputs|^Runs' "$ram/report"
}

if wanted kernels && [[ -x $(dirname "$lode")/cpu_experts ]]; then
  timeout 30 "$(dirname "$lode")/cpu_experts" 6 1 0 ${GGML:+"$GGML"} || status=1
fi
if wanted 12gb 24gb no-link table prompts 8gb disk; then standin gsq-q2_0 "$q2" || exit; fi

# The disk is written while the cases in RAM run.
if wanted table; then store "$q2/$table" "$disk/$table" & fi
wanted 12gb && measure "12 GB" "$q2" 4096 -n 2048
wanted 24gb && measure "24 GB" "$q2" 4096 -n 2048 --vram-limit-mib 23500
wanted no-link && measure "12 GB, --pcie-frac 0" "$q2" 4096 -n 640 --pcie-frac 0
if wanted table; then
  wait
  ln -s "$q2"/{$weights,mtp.gguf,*-4096.txt} "$disk"
  REPEAT=1 measure "12 GB, the n-gram table cold" "$disk" 4096 -n 640
  rm "$disk"/*
fi

if wanted 8gb disk; then
  cp --sparse=always "$q2"/{$table,mtp.gguf,expect-64.txt} "$disk"
  # A short prompt, since each of its rows would first read its experts from the disk.
  cut -d' ' -f61- "$q2/prompt-64.txt" >"$disk/prompt-64.txt"
  store "$q2/$weights" "$disk/$weights" &
fi
if wanted prompts; then
  measure "64 tokens after 4K" "$q2" 4096 -n 2 --addition 64
  measure "A prompt of 32K" "$q2" 32768 -n 2 --max-context 33k
  measure "A prompt of 128K" "$q2" 131072 -n 2 --max-context 129k
fi
wanted 8gb && standin gsq-q2_0 "$disk/q8_0" --draft-only --mtp-experts q8_0
wait
rm -rf "$q2"

# This ends while the next case is still loading.
if wanted iq3; then standin gsq-iq3_s "$ram/iq3" & fi
wanted 8gb && measure "8 GB, 20 GiB of RAM, a Q8_0 draft layer" "$disk" 64 -n 128 \
  --vram-limit-mib 7000 --resident-budget-gib 20 --mtp "$disk/q8_0"
wait
if wanted disk; then
  rate=$(disk_rate "$disk/$weights")
  REPEAT=1 measure "12 GB, 6 GiB of RAM" "$disk" 64 -n 160 --resident-budget-gib 6
  awk -v rate="$rate" '/^  a round, ms/ { ms = $4 } /^  disk MB a round/ { mb = $5 } END {
    if (mb * rate > 0) printf "The disk reads %d MB/s; a round takes %.2f times as long as its bytes\n",
      rate, ms * rate / mb / 1000 }' "$ram/report"
fi
wanted iq3 && measure "gsq-iq3_s in 12 GB" "$ram/iq3" 4096 -n 2048
echo "== Done in $SECONDS s"
exit $status
