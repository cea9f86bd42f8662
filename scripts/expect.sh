# The checks that scripts make of a cluster. A script ends with ((failures == 0)).
failures=0

# expect WHAT WANTED GOT
expect() {
    if [[ $2 == "$3" ]]; then echo "ok   $1"; else echo "FAIL $1: expected '$2', got '$3'"; failures=$((failures + 1)); fi
}

# eventually COMMAND...: tries until the command succeeds.
eventually() {
    local deadline=$((SECONDS + ${patience:-180}))
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || { echo "never true: $*" >&2; return 1; }
        sleep 0.1
    done
}

# prints TEXT COMMAND...: succeeds if the command does, and prints just that.
prints() { local said; said=$("${@:2}") && [[ $said == "$1" ]]; }
