# Starts and stops the guests, and runs commands on them. Needs $base, from build-disk, and a directory $work.
#
# There are two places on the network between the guests: head's, and a node's. Only ssh comes in from outside.

declare -A qemu
declare -A ports=([head]=2201 [node]=2202)
# An emulated machine on a busy host can take longer over a unit than systemd would wait.
long_waits=systemd.default_timeout_start_sec=600

cat >"$work/ssh_config" <<END
Host head
    Port ${ports[head]}
Host node
    Port ${ports[node]}
Host *
    HostName 127.0.0.1
    IdentityFile $base/key
    BatchMode yes
    StrictHostKeyChecking no
    UserKnownHostsFile /dev/null
    LogLevel ERROR
    KexAlgorithms curve25519-sha256
    ConnectTimeout 30
    ServerAliveInterval 20
    ControlPath $work/%r-%n
END

new_disk() { cp --sparse=always "$base/disk" "$work/$1.disk"; }

# switch_on HOST NUMBER MEGABYTES: its address is 10.9.0.NUMBER.
switch_on() {
    local wire=udp=127.0.0.1:2211,localaddr=127.0.0.1:2212
    [[ $1 == node ]] || wire=udp=127.0.0.1:2212,localaddr=127.0.0.1:2211
    qemu-system-x86_64 -accel tcg -cpu qemu64 -smp 2 -m "$3" -nodefaults -display none -serial "file:$work/$1.console" \
        -kernel "$base/kernel" \
        -append "root=/dev/nvme0n1 rw console=ttyS0 quiet panic=1 mitigations=off systemd.hostname=$1 $long_waits" \
        -drive "file=$work/$1.disk,format=raw,if=none,id=disk,cache=unsafe" -device nvme,drive=disk,serial=disk \
        -netdev "user,id=control,restrict=on,hostfwd=tcp:127.0.0.1:${ports[$1]}-:22" \
        -device virtio-net-pci,netdev=control,mac=52:54:00:00:01:00,romfile= \
        -netdev "socket,id=cluster,$wire" -device "virtio-net-pci,netdev=cluster,mac=52:54:00:00:00:0$2,romfile=" \
        -device virtio-rng-pci </dev/null &
    qemu[$1]=$!
}

await_power_off() {
    wait "${qemu[$1]}"
    unset "qemu[$1]"
}

stop_all() {
    ((${#qemu[@]} == 0)) || kill "${qemu[@]}" 2>/dev/null || true
    wait
}

# login USER HOST LINE: runs a line for the shell, in a login of its own.
login() { ssh -F "$work/ssh_config" -S none "$1@$2" "$3"; }

# on HOST LINE: as root. All of them share one login, since a new one takes seconds.
on() { ssh -F "$work/ssh_config" -o ControlMaster=auto -o ControlPersist=600 "root@$1" "$2"; }

# as USER LINE: on head, in the user's home.
as() { on head "cd / && setpriv --reuid $1 --regid $1 --init-groups --reset-env bash -c $(printf %q "cd && $2")"; }

await_boot() { eventually on "$1" 'mountpoint /home && id usera && test ! -e /run/nologin'; }

install_muster() { on "$1" 'cat >/tmp/muster.deb && dpkg --install /tmp/muster.deb >/dev/null' <"$package"; }
