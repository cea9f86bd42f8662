#!/bin/sh
# Runs an agent of Muster's on each of this job's hosts. A shell around each takes its directory away after it.
left=$(SLURM_TIME_FORMAT=standard {slurm}/squeue --noheader --jobs "$SLURM_JOB_ID" --format=%L)
exec {slurm}/srun --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 --whole \
    --mpi=none --cpu-bind=none --export=ALL --kill-on-bad-exit=0 --wait=0 \
    sh -c 'dir=$(mktemp -d); trap "rm -rf \"$dir\"" EXIT; trap exit TERM; "$@" "$dir"' sh \
    {muster} pilot {berth} {server} {token} "$left"
