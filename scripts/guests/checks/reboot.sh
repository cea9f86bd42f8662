# A reboot that Muster did not ask for.

job=$(start_job usera '' 'trap "echo warned >>history; exit 1" TERM; echo "run ${SLURM_RESTART_COUNT:-0}" >>history')
on node 'systemctl reboot' || true
eventually on head 'grep "run 1" /srv/home/usera/history'
expect 'a reboot warns a job and requeues it' 'run 0,warned,run 1' "$(as usera 'paste -sd, history')"
contains "the node's history has it" 'shutting down' "$(on head 'sacctmgr -n -P show event format=Reason')"
end_job "$job"
