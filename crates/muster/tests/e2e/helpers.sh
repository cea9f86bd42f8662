# What every test's script can call.

# A script stops at its first failure, and says which that was.
set -e
trap 'echo "status $? from: $BASH_COMMAND" >&2' ERR

# fails COMMAND...: succeeds if the command does not.
fails() { if "$@"; then return 1; fi; }

submit() { sbatch --parsable "$@"; }

# eventually COMMAND...: tries until the command succeeds.
eventually() {
    local deadline=$((SECONDS + 100))
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || { echo "never true: $*"; return 1; }
        sleep 0.02
    done
}

# prints TEXT COMMAND...: succeeds if the command prints just that.
prints() { [[ $("${@:2}") == "$1" ]]; }

finish() { eventually prints '' squeue -h -j "$1"; }

# record JOB FIELDS: the job's own row of accounting.
record() { sacct -nXP -j "$1" -o "$2"; }

# A job's command that lasts until the test makes the file `go`.
export until_go='until [ -e go ]; do sleep 0.02; done'

# cause JOB: the id that `muster why` gives.
cause() { muster why --json "$1" | sed -n 's/^  "cause": "\?\([a-z-]*\).*/\1/p'; }

# on NAME COMMAND...: runs it against that daemon.
on() { MUSTER_SOCKET=$HOME/$1.sock "${@:2}"; }
