# A node that falls sick, and recovers.

# sickens WHAT REASON HARM CURE
sickens() {
    $3
    eventually prints drained node_state
    contains "$1 drains the node" "$2" "$(node_reason)"
    $4
    eventually prints idle node_state
}

configure 'health = { check_seconds = 2, mounts = ["/home"] }'

stop_nfs() { on head 'systemctl stop nfs-server'; }
start_nfs() {
    contains 'the agent still answers' node "$(on node 'cd /; sinfo -h -o %N')"
    on head 'systemctl start nfs-server'
}
sickens 'a hung mount' 'mount /home does not respond' stop_nfs start_nfs

as usera 'srun true'
stop_sssd() { on node 'systemctl stop sssd'; }
start_sssd() { on node 'systemctl start sssd'; }
sickens 'a dead SSSD' 'user' stop_sssd start_sssd

fill_disk() { on node 'cat /dev/zero >/filler 2>/dev/null || true'; }
empty_disk() { on node 'rm /filler'; }
sickens 'a full disk' 'is full' fill_disk empty_disk

boot_with() {
    on node 'systemctl poweroff' || true
    await_power_off node
    switch_on node 2 "$1"
    await_boot node
}
boot_with 768
eventually on head 'sinfo -h -o %E | grep "memory has shrunk"'
on head 'scontrol update NodeName=node State=RESUME'
eventually prints idle node_state
echo 'ok   lost memory drains the node, until an administrator accepts the loss'
