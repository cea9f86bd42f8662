# What the scripts on the REST API share.
scripts=$(realpath "$(dirname "${BASH_SOURCE[0]}")")
. "$scripts/expect.sh"

# Starts a personal cluster and slurmrestd in a fresh home, and sets url and SLURM_JWT.
start_rest() {
    local program
    program=$(realpath "${MUSTER_BIN:-target/release/muster}")
    HOME=$(mktemp -d)
    export MUSTER_SOCKET=$HOME/.local/state/muster/socket PATH=$HOME/bin:$PATH
    unset XDG_CONFIG_HOME XDG_STATE_HOME
    cd "$HOME" || return
    mkdir -p .config/muster
    echo 'licenses = { matlab = 2 }
        node = [{ names = "n[1-3]", cpus = 4, memory_mb = 4000, gpus = ["a100:2"] }]' >.config/muster/muster.toml
    "$program" links bin >/dev/null
    "$program" up 2>/dev/null
    slurmrestd 127.0.0.1:0 2>rest.log &
    # shellcheck disable=SC2064
    trap "kill $!; '$program' down --yes 2>/dev/null; rm -rf '$HOME'" EXIT
    eventually grep http rest.log
    url=$(grep -o 'http.*' rest.log)
    export "$(scontrol token lifespan=3600)"
}
