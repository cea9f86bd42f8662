# The daemons as systemd's services.

on head 'mkdir -p /etc/muster && echo "reboot_command = \"systemctl reboot\"" >/etc/muster/muster.toml'
on head 'muster init --no-jobs' 2>/dev/null
contains 'join says that the host is a node' 'node has joined as a node' "$(on head 'muster token --host node' | on node 'muster join head' 2>&1)"
eventually prints idle node_state
expect 'a user from LDAP writes to a home that root cannot enter' 'usera' "$(as usera 'sbatch -Q --wait -o who --wrap whoami; cat who')"
contains "the agent's log is in the journal" 'joined' "$(on node 'journalctl --unit muster-agent')"

job=$(start_job usera '--mem 100M' 'head -c 70M /dev/zero >/dev/shm/kept; setsid -f sleep 7777')
in_job() { as usera "srun --jobid $job --overlap $1"; }
job_cgroup() { in_job 'cat /proc/self/cgroup' | sed 's|/[^/]*$||'; }
before=$(job_cgroup)

login usera node true
eventually prints '' on node 'loginctl list-users --no-legend | sed -n /usera/p'
expect "a logout leaves a job's shared memory" /dev/shm/kept "$(in_job 'ls /dev/shm/kept')"

on node 'systemctl restart muster-agent'
on head 'muster service restart' >/dev/null
expect "a step joins its job's cgroup after both daemons have restarted" "$before" "$(job_cgroup)"
contains 'it gets no second memory limit' 'memory' "$(in_job 'dd if=/dev/zero of=/dev/null bs=70M count=1' 2>&1 || true)"
end_job "$job"
expect 'no leftover survives' '' "$(on node 'rm -f /dev/shm/kept; pgrep -u usera -a sleep || true')"
eventually prints 1 on node "systemctl list-units --no-legend 'muster-jobs-*' | wc -l"
