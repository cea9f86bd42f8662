# What .ci/run and .ci/long share. Both run as root on Debian, from the repository's root.

shared=${MUSTER_SHARED:-../shared}
target=${CARGO_TARGET_DIR:-$PWD/target}
# What is worth keeping between runs: tools, and the programs of earlier releases.
cache=${MUSTER_CI_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/muster-ci}
logs=$target/ci-logs
mkdir -p "$cache" "$logs"

install_tools() {
    local packages=(iproute2 procps python3 g++ lmod openmpi-bin libopenmpi-dev mpich libmpich-dev libpmi2-0-dev faketime
        git postgresql octave hpcc chromium chromium-driver curl dpkg-dev pgbouncer openssl openssh-server rsync mmdebstrap
        qemu-system-x86 e2fsprogs xvfb xauth x11-utils python3-venv busybox-static crun docker-registry
        r-base-core default-jdk-headless gfortran)
    if ! dpkg --status "${packages[@]}" >/dev/null 2>&1; then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "${packages[@]}"
    fi
    PATH=$PATH:$cache/bin
    command -v cargo-nextest >/dev/null || cargo install --locked --root "$cache" cargo-nextest
}

install_python_tools() {
    PATH=$PATH:$cache/python/bin
    [[ ! -x $cache/python/bin/schemathesis ]] || return 0
    /usr/bin/python3 -m venv "$cache/python"
    "$cache/python/bin/pip" install --quiet ruff mypy types-jsonschema schemathesis
}

# conda_tools NAME PACKAGE...: makes an environment from conda-forge once, where the lab's users can read it.
conda_tools() {
    tools=/var/tmp/muster-ci-$1
    [[ ! -e $tools/done ]] || return 0
    micromamba create --yes --quiet --prefix "$tools" --override-channels --channel conda-forge "${@:2}"
    touch "$tools/done"
}

install_container_tools() {
    conda_tools containers apptainer
    mkdir -p "$cache/containers"
    ln -sf "$tools"/bin/{apptainer,mksquashfs,unsquashfs} "$cache/containers"
    PATH=$cache/containers:$PATH
}

# The jobs that fail on purpose use conda, and a Python with the usual packages.
install_science_tools() {
    conda_tools science conda pandas h5py
    mkdir -p "$cache/science"
    ln -sf "$tools/bin/conda" "$cache/science"
    PATH=$cache/science:$PATH
}

# The page's linters, an identity provider, and the two apps that the portal comes with.
install_portal_tools() {
    conda_tools apps code-server
    PATH=$PATH:$tools/bin
    (cd crates/web && npm ci --silent --no-audit --no-fund)
    local jupyter=/var/tmp/muster-ci-jupyter
    if [[ ! -x $jupyter/bin/jupyter-lab ]]; then
        /usr/bin/python3 -m venv $jupyter
        $jupyter/bin/pip install --quiet jupyterlab
    fi
    export APP_PROGRAMS=$jupyter/bin:$tools/bin
}

# build_release COMMIT: leaves that commit's program in $cache/muster-COMMIT. It is built only once.
build_release() {
    local program=$cache/muster-$1 source=$target/release-$1
    [[ ! -x $program ]] || return 0
    mkdir -p "$source"
    git archive "$1" | tar -x -C "$source"
    # With today's settings and a version of its own, cargo shares the dependencies' builds, and does not take
    # its crates for today's.
    rm -rf "$source/.cargo"
    sed -i 's/^version = .*/version = "0.0.0"/' "$source/Cargo.toml"
    (cd "$source" && CARGO_TARGET_DIR=$target cargo build --quiet)
    install --strip "$target/debug/muster" "$program"
    rm -r "$source"
}

# with_lab NAME SYSTEM COMMAND...: runs the command on a fresh lab of its own.
with_lab() (
    export LAB=$1
    trap '"$shared/lab/lab" down' EXIT
    "$shared/lab/lab" up "$2"
    "${@:3}"
)

declare -A running

# start NAME COMMAND...: runs the command in the background, with its output in a log.
start() {
    "${@:2}" >"$logs/$1.log" 2>&1 &
    running[$!]=$1
}

# Waits for everything that was started, and shows the log of each that failed.
finish() {
    local pid name status=0
    for pid in "${!running[@]}"; do
        name=${running[$pid]}
        if wait "$pid"; then
            echo "ok     $name, by $SECONDS s"
        else
            cat "$logs/$name.log"
            echo "FAILED $name"
            status=1
        fi
    done
    running=()
    return $status
}
