# The pool has a worker for each of the job's CPUs, and directories that no other job shares.
export TMPDIR=$(mktemp -d)
export POOL_STORAGE=$TMPDIR/pool
trap 'rm -rf "$TMPDIR"' EXIT
mkdir "$POOL_STORAGE"
pool="cpus = str2double(getenv('SLURM_CPUS_PER_TASK'));"
pool+=" if cpus > 1 && exist('parcluster', 'file'), c = parcluster('local'); c.NumWorkers = cpus;"
pool+=" c.JobStorageLocation = getenv('POOL_STORAGE'); parpool(c, cpus); end; clear c cpus;"
