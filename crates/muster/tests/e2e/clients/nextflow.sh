# Nextflow.
cat >.command.run <<END
#!/bin/bash
#SBATCH -J nf-$(printf 'x%.0s' {1..253})
#SBATCH -o $PWD/.command.log
#SBATCH --no-requeue
#SBATCH --signal B:USR2@30
#SBATCH -c 2
#SBATCH -t 00:10:00
#SBATCH --mem 100M
trap 'echo terminated; exit 143' TERM
touch up; sleep 100 & wait
END
job=$(sbatch .command.run | grep -oP 'Submitted batch job \K\d+')
state() { squeue --noheader -o '%i %t' -t all -u "$(id -un)" 2>&1 | sed -n "s/^$1/JOB/p" | sort; }
eventually test -e up; state "$job"
squeue -h -j "$job" -o %j | wc -c
scancel "$job"; finish "$job"; state "$job"; grep -c terminated .command.log
array=$(printf '#!/bin/sh\n#SBATCH -o /dev/null\n#SBATCH --array 0-1\nexit $SLURM_ARRAY_TASK_ID\n' | submit)
finish "$array"; state "$array"
