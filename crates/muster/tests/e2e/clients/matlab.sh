# MathWorks' plugin for MATLAB Parallel Server.
scontrol show config | grep -cE '^MaxArraySize\s*=\s*[0-9]+$'
printf '#!/bin/sh\necho "task $SLURM_ARRAY_TASK_ID ${FROM_CALLER-unset} ${HOME:+home} ${USER:+user}"\n' >wrapper.sh
said=$(FROM_CALLER=1 sbatch --job-name=MATLAB_R2025a_Job1 --array='[1-2,4-4]' --output="$PWD/Task1%3a.log" --export=NONE \
    --ntasks=1 --cpus-per-task=1 -H "$PWD/wrapper.sh")
job=${said#Submitted batch job }
states() {
    squeue -j "${job}_1,${job}_2,${job}_4" --states=all --Format=jobarrayid,state --noheader --array |
        awk '{sub(/^[0-9]+/, "JOB", $1); print $1, $2, length($0) < 40}' | sort
}
states
scontrol release "$job"; finish "$job"; states
tail -qn1 Task1001.log Task1002.log Task1004.log
scancel -v "${job}_2" 2>&1 | grep -c 'already completing'; echo "cancel of an ended task: ${PIPESTATUS[0]}"
scancel -v 9999999 2>&1 | grep -c 'Invalid job id specified'
held=$(submit -H wrapper.sh); scancel -v "$held" 2>&1 | sed "s/$held/JOB/"

cat >pool.sh <<'END'
#!/bin/sh
scontrol show hostname "$SLURM_NODELIST" | wc -l
srun --ntasks-per-node=1 --ntasks="$SLURM_JOB_NUM_NODES" --cpu-bind=none /bin/echo daemon
END
finish "$(submit --output=pool.log --error=/dev/null --export=NONE --nodes=2 --ntasks=2 --cpus-per-task=1 pool.sh)"; tail -n3 pool.log
