<# PyTorch on several nodes, which goes on from its checkpoint when one fails #>
{% include "_directives" %}
#SBATCH --nodes={{ nodes }}
#SBATCH --ntasks-per-node={{ ntasks_per_node }}
#SBATCH --cpus-per-task={{ cpus_per_task }}
# When a node fails, the job starts again from the top, in the same directory.
#SBATCH --requeue
#SBATCH --open-mode=append
# So it does when neither its log nor its checkpoints have changed for this long. Slurm passes over this line.
#MUSTER --restart-if-hung=30:00 --progress=results/%x-%j
{% include "_start" %}
# Each task is one rank. They meet at the first node, on a port that is this attempt's own.
MASTER_ADDR=$(hostname)
export MASTER_ADDR MASTER_PORT=$((20000 + (SLURM_JOB_ID * 8 + ${SLURM_RESTART_COUNT:-0}) % 10000))
export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK

# The program is to load its newest checkpoint from this directory, if there is one.
srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \
{% if image %}
    --container-image={{ image }} --container-mounts="$SLURM_SUBMIT_DIR" --container-workdir="$RESULTS" \
{% endif %}
    sh -c 'RANK=$SLURM_PROCID LOCAL_RANK=$SLURM_LOCALID WORLD_SIZE=$SLURM_NTASKS exec "$@"' rank \
    {{ program or 'python3 "$SLURM_SUBMIT_DIR"/' ~ name ~ '.py' }}
