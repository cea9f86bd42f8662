# Open OnDemand.
US=$'\x1f' RS=$'\x1e'
job=$(printf '#!/bin/sh\ntrue\n' | sbatch -H --requeue -D "$PWD" -J 'my job' -i /dev/null -o out -e err -t 01:30:00 -n 2 --mem=1G \
    --export NONE --parsable)
fields='Account JobID BatchHost MinCpus NumCPUs MinTmpDisk NumNodes EndTime Dependency Feature ArrayJobID GroupName GroupID
    OverSubscribe Sockets JobArrayID Cores Name Threads Comment ArrayTaskID TimeLimit TimeLeft MinMemory TimeUsed ReqNodes NodeList
    Command Contiguous QOS Partition PriorityLong Reason StartTime StateCompact State UserName UserID Reservation SubmitTime WCKey
    Licenses ExcNodes CoreSpec Nice SchedNodes SCT WorkDir tres-alloc tres-per-node'
squeue --all --states=all --noconvert -O "$(printf "%s:$US," $fields)" -j "$job" >table
# Slurm 22.05 has no header for ExcNodes.
head -1 table | tr "$US" '|' | cut -d'|' -f-42,44-
# The fields that depend on the site, the user or the time are left out.
tail -1 table | tr "$US" '|' | cut -d'|' -f3-10,14,15,17-30,32-36,39,41-47,49-
sinfo '-aho %F/%C' | grep -cE '^ ?([0-9]+/){7}[0-9]+$'
sinfo -ahNO nodehost:100,gres:512,gresused:512,statelong | awk '{print NF, $4}' | sort -u
sinfo -ho "$RS%c$US%n$US%f" | fails grep -vcE "^$RS[0-9]+${US}node[0-9]$US.+$"
scontrol show part -o | tr ' ' '\n' | fails grep -vcE '^\w+=.+|^$'
scontrol show part -o | head -1 | grep -oE '(AllowAccounts|AllowQos)=\w+'
scontrol hold "$job"; scontrol release "$job"; finish "$job"
history() {
    sacct -P --delimiter "$US" -n --units G --allocations -j "$job" \
        -o User,Group,JobId,JobName,Elapsed,ReqMem,AllocCPUS,ReqCPUS,Timelimit,State,TotalCPU,MaxRSS,Partition,Submit,Start,End,ReqTRES |
        tr "$US" '|' | cut -d'|' -f4,6-10,12,17 | grep 'my job.*COMPLETED'
}
eventually history; history
scontrol hold 9999999 2>&1 | grep -cm1 'Invalid job id specified'
