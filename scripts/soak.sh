# shellcheck shell=bash
# The long runs behind docs/promises.md. ./dev sources this file, after scripts/c.sh.

SOAK_TESTS=(kill power_loss network bad_clients disk_full allocation large_store mixed_load)
SOAK_FUZZERS=(request reply chunk npz)

# The same tests as in CI, which take their full sizes from REPLAYD_SOAK. Each run has a new seed.
soak_test() {
    local folder=build sanitizers=
    if [[ $1 == allocation ]]; then # to find leaks
        folder=build/asan sanitizers=address,undefined
    fi
    c_configure "$folder" -DREPLAYD_SANITIZE="$sanitizers"
    cmake --build "$folder" --target "$1_test"
    REPLAYD_SOAK=1 REPLAYD_TEST_SEED=${REPLAYD_TEST_SEED:-$RANDOM} "$folder/tests/$1_test"
}

# Sums libFuzzer's list of functions into the share of edges reached in each folder of the product.
soak_coverage() {
    awk '/^(UN)?COVERED_FUNC/ && !/\/tests\// && match($NF, /(server|client|proto|bench)\/([a-z]+\/)?/) {
             folder = substr($NF, RSTART, RLENGTH); split($5, edges, "/")
             reached[folder] += edges[1]; all[folder] += edges[2] }
         END { for (folder in all) if (reached[folder])
                   printf "%s: %d of %d edges\n", folder, reached[folder], all[folder] }' "$1" | sort
}

# What it learns stays in build/fuzz/corpus/, for the next run to go on from.
soak_fuzzer() {
    local corpus=build/fuzz/corpus/$1 log=build/fuzz/$1.log seconds=${FUZZ_SECONDS:-600}
    need_packages clang libclang-rt-dev llvm
    CC=clang c_configure build/fuzz -DREPLAYD_SANITIZE=fuzzer-no-link,address,undefined
    cmake --build build/fuzz --target "$1_fuzzer" "$1_fuzz_test"
    mkdir -p "$corpus"
    "build/fuzz/tests/$1_fuzz_test" --seeds "$corpus"
    say "fuzzing for $seconds s, with the log in $log"
    if ! "build/fuzz/tests/$1_fuzzer" "$corpus" -max_total_time="$seconds" -max_len=8192 \
        -timeout=30 -malloc_limit_mb=64 -print_coverage=1 -artifact_prefix="build/fuzz/$1-" \
        2>"$log"; then
        grep -v '^#[0-9]*\s\+[A-Za-z]\|COVERED' "$log" | tail -n 80
        return 1
    fi
    grep '^Done' "$log"
    soak_coverage "$log"
}

# soak [PART...]: every part, or those named.
soak() {
    local all=("${SOAK_FUZZERS[@]/#/fuzz_}" "${SOAK_TESTS[@]}") part
    (($#)) || set -- "${all[@]}"
    for part; do
        if [[ " ${all[*]} " != *" $part "* ]]; then
            say "there is no part \"$part\"; choose from: ${all[*]}"
            return 2
        fi
    done
    for part; do
        say "soak: $part"
        if [[ $part == fuzz_* ]]; then soak_fuzzer "${part#fuzz_}"; else soak_test "$part"; fi
    done
}
