# Logins to a node, with the PAM line that the manual gives.


grep '^session .* pam_exec.so' "$here/../../docs/administrators/ssh.md" | on node "sed -i '/^@include common-session/r /dev/stdin' /etc/pam.d/sshd"
contains 'doctor approves of it' 'A login needs a job' "$(on node 'muster doctor' 2>&1 || true)"
contains 'a user with no job is refused' 'you have no job on node' "$(login usera node 'echo in' 2>&1 || true)"

job=$(start_job usera '--mem 100M -J editor' true)
contains 'so is one who has only a neighbour there' 'you have no job on node' "$(login userb node 'echo in' 2>&1 || true)"
expect "a login has its job's CPUs and memory" "1 $((100 << 20))" \
    "$(login usera node 'nproc; cat "/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/../memory.max"' | xargs)"

as usera "printf 'Host job-*\n ProxyCommand muster ssh %%h\n HostKeyAlias muster-jobs\n StrictHostKeyChecking no\n' >.ssh/config"
expect 'muster ssh runs a command in the job' "$job" "$(as usera "muster ssh $job 'echo \$SLURM_JOB_ID'")"
expect 'scp and rsync reach it' same \
    "$(as usera "head -c 1M /dev/urandom >sent; scp -q sent job-$job:/tmp/there; rsync job-editor:/tmp/there back; cmp sent back && echo same")"
contains 'another user cannot' 'denied' "$(as userb "muster ssh $job true" 2>&1 || true)"

login usera node 'setsid -f sleep 6666; exec sleep 5555' 2>/dev/null &
session=$!
eventually on node 'pgrep -f "^sleep 5555"'
on node 'systemctl restart muster-agent'
end_job "$job"
wait $session || true
expect 'a login ends with its job' '' "$(on node 'pgrep -u usera -a sleep || true')"

on node 'systemctl stop muster-agent; mv /usr/bin/muster /usr/bin/away'
expect 'root gets in with no Muster at all' in "$(login root node 'echo in')"
on node 'mv /usr/bin/away /usr/bin/muster; systemctl start muster-agent'
