# What the scripts that run on the lab share. Each takes the directory with the lab as its first argument.
shared=$1
lab() { "$shared/lab/lab" "$@"; }
on() { lab on "$@"; }
as_user() { on login -u usera "$@"; }
files=$(lab dir)/shared
. "$(dirname "${BASH_SOURCE[0]}")/expect.sh"

# kill_daemon HOST server|agent
kill_daemon() {
    local pid; pid=$(on "$1" pgrep -f "^muster $2")
    on "$1" kill -KILL "$pid"
    eventually on "$1" flock -n "/var/spool/muster/$2.lock" true
}

# start_daemon HOST server|agent
start_daemon() {
    local options=(--config /lab/etc/muster.toml)
    [[ $2 == server ]] || options=(--join head --token-file /lab/etc/token)
    on "$1" setsid -f muster "$2" "${options[@]}" --state-dir /var/spool/muster </dev/null >>"$(lab dir)/log/$1.muster" 2>&1
}

# configure LINE: puts a setting in muster.toml.
configure() {
    sed -i -e "/^${1%% *} =/d" "$files/etc/muster.toml"
    sed -i -e "1i $1" "$files/etc/muster.toml"
}
