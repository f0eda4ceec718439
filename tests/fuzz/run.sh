#!/usr/bin/env bash
# usage: tests/fuzz/run.sh BUILD [SECONDS [FUZZER]...]
#
# Runs each fuzzer of a build with FUSEWIRE_FUZZ, one to a processor, and fails on any crash, hang
# or leak. BUILD/fuzz/NAME/ keeps its corpus between runs, its log, and the inputs that failed.
set -euo pipefail

if (($# < 1)) || [[ ! ${2:-600} =~ ^[1-9][0-9]*$ ]]; then
    echo "usage: $0 BUILD [SECONDS [FUZZER]...]" >&2
    exit 2
fi
build=$(realpath "$1")
seconds=${2:-600}
names=("${@:3}")
((${#names[@]} > 0)) || names=(fw builder ptx npy)
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../.."

# The words come from the parsers' own strings, so that the fuzzers learn each new op.
dictionary() {
    cat "tests/fuzz/$1.dict"
    case $1 in
    fw | builder) grep -ohE '"[a-z_0-9]+"' ir/{ops.h,dtype.h,graph.h,text/apply.c,text/parse.c} ;;
    ptx)
        grep -rohE --include='*.[ch]' '"[%.]?[a-zA-Z_0-9.:|]+"' sim |
            sed -E 's/[.|]/"\n"./g' | grep -vxE '"\.?"'
        ;;
    esac | sort -u
}

fuzz() {
    local name=$1 folder=$build/fuzz/$1 status=0
    mkdir -p "$folder/corpus"
    dictionary "$name" >"$folder/dictionary"
    # Otherwise LeakSanitizer can crash on the thread-local storage of a library from dlopen.
    ASAN_OPTIONS=intercept_tls_get_addr=0 UBSAN_OPTIONS=print_stacktrace=1 \
        FUSEWIRE_VERIFY=1 FUSEWIRE_CACHE_DIR=$build/cache "$build/tests/fuzz_$name" "$folder/corpus" \
        "-seed_inputs=@$build/fuzz/$name.seeds" "-dict=$folder/dictionary" \
        "-artifact_prefix=$folder/" "-max_total_time=$seconds" -max_len=4096 -len_control=100 \
        -entropic_scale_per_exec_time=1 -timeout=25 -rss_limit_mb=2560 \
        -print_final_stats=1 >"$folder/log" 2>&1 || status=$?
    if ((status != 0)); then
        echo "$name: FAILED; see $folder/log"
        tail -n 80 "$folder/log"
        return 1
    fi
    awk -v name="$name" -v seconds="$seconds" '$2 == "DONE" {
        printf "%s: no fault in %d s and %d executions; %d edges covered, %d inputs kept\n",
            name, seconds, substr($1, 2), $4, $8 }' "$folder/log"
}

failed=0 running=0
for name in "${names[@]}"; do
    if ((running == ${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)})); then
        wait -n || failed=1
        running=$((running - 1))
    fi
    fuzz "$name" &
    running=$((running + 1))
done
for (( ; running > 0; running--)); do wait -n || failed=1; done
exit "$failed"
