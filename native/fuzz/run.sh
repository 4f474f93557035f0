#!/bin/sh
# Fuzzes the scanner and the loops under AddressSanitizer and UBSan. Needs clang.   native/fuzz/run.sh [SECONDS]
set -eu
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
mkdir "$work/corpus"
cp "$here/seed.txt" "$work/corpus/"
clang -std=c11 -g -O1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
    "$here/harness.c" "$here/../scanner.c" "$here/../interner.c" "$here/../graph.c" "$here/../arrays.c" -o "$work/fuzz"
# A failing input stays in the folder, whose path libFuzzer prints.
"$work/fuzz" -max_total_time="${1:-600}" -max_len=4096 -artifact_prefix="$work/" "$work/corpus"
rm -r "$work"
