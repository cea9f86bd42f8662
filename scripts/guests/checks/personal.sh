# A personal cluster that is started in a desktop's terminal, which is a scope of the user's own systemd.

desktop() { ssh -F "$work/ssh_config" -o ControlMaster=auto -o ControlPersist=600 usera@node "$1"; }

desktop 'cat >terminal.sh' <<'END'
muster up 2>said
sbatch -Q -J stays --mem 20M --wrap 'sleep 9999'
sbatch -Q -J greedy --mem 30M --wait --wrap 'tail /dev/zero'
find "/sys/fs/cgroup$(cut -d: -f3 /proc/$$/cgroup)" -type d -printf '%f\n' >cgroups
touch done
exec sleep 9999
END
desktop 'setsid -f systemd-run --user --scope --quiet --unit terminal bash terminal.sh >/dev/null 2>&1'
eventually desktop 'test -e done'
expect 'a job over its memory ends alone' $'RUNNING\nOUT_OF_MEMORY' "$(desktop 'sacct -X -n -P -o State')"
expect 'the terminal lives' active "$(desktop 'systemctl --user is-active terminal.scope')"
expect "nothing was made in the terminal's cgroup" terminal.scope "$(desktop 'cat cgroups')"
contains 'it says that a logout would end the cluster' 'loginctl enable-linger' "$(desktop 'cat said')"

desktop 'systemctl --user stop terminal.scope'
on node 'loginctl enable-linger usera'
ssh -F "$work/ssh_config" -q -O exit usera@node
eventually prints lingering on node 'loginctl show-user --value --property State usera'
expect 'the cluster outlives its terminal and the login' 'stays RUNNING' "$(login usera node 'squeue -h -o "%j %T"; muster down --yes 2>/dev/null')"
on node 'loginctl disable-linger usera'
