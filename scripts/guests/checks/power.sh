# Reboots and power saving, where this script plays the cloud.

boot_id() { on node 'cat /proc/sys/kernel/random/boot_id'; }
before=$(boot_id)
job=$(start_job usera '' true)
on head 'scontrol reboot ASAP node'
waiting=$(as userb 'sbatch --parsable -o boot --wrap "cat /proc/sys/kernel/random/boot_id"')
expect 'scontrol reboot waits for the job' "$before RUNNING" "$(boot_id) $(job_state "$job")"
end_job "$job"
eventually prints COMPLETED job_state "$waiting"
await_boot node
expect 'the next job runs after the reboot' "$(boot_id) differs" "$(as userb 'cat boot') $([[ $(boot_id) == "$before" ]] || echo differs)"

on head 'install /dev/stdin /etc/muster/suspend' <<'END'
#!/bin/sh
echo "$1" >/run/to-suspend
END
on head 'install /dev/stdin /etc/muster/resume' <<'END'
#!/bin/sh
muster token --host "$1" >/run/token.new && mv /run/token.new /run/token
END
configure 'power = { suspend_program = "/etc/muster/suspend", resume_program = "/etc/muster/resume", suspend_after_seconds = 20, suspend_timeout_seconds = 5 }'
configure 'node = [{ names = "node", cloud = true, cpus = 2, memory_mb = 400 }]'
eventually prints node on head 'cat /run/to-suspend'
on node 'systemctl poweroff' || true
await_power_off node
eventually prints 'idle~' node_state

job=$(as usera 'sbatch --parsable -o address --wrap "ip -br address | grep -o 10.9.0.."')
eventually on head 'test -e /run/token'
expect 'a job waits for its node' CONFIGURING "$(on head "squeue -h -o %T -j $job")"
new_disk node
switch_on node 3 512
await_boot node
install_muster node
on head 'cat /run/token' | on node 'muster join head' 2>/dev/null
eventually prints COMPLETED job_state "$job"
expect 'a new machine takes its name, at a new address' 10.9.0.3 "$(as usera 'cat address')"
