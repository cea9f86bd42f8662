<# A run that outlasts its time limit, by saving and going back to the queue #>
{% include "_directives" %}
#SBATCH --ntasks=1
#SBATCH --cpus-per-task={{ cpus_per_task }}
# The script gets USR1 this many seconds before the limit, which must be enough to save.
#SBATCH --signal=B:USR1@{{ warning_seconds }}
#SBATCH --requeue
#SBATCH --open-mode=append
{% include "_start" %}
# The program goes on from the directory $RESUME_FROM, unless that is empty. On USR1, or whenever it likes, it writes
# its state into the directory $SAVE_TO and exits with 75. Any other status ends the job.
export MUSTER_CHECKPOINTS=$RESULTS/checkpoints SAVE_TO=$RESULTS/draft RESUME_FROM
export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK
is_late='' pid=''
trap 'is_late=yes; kill -USR1 $pid 2>/dev/null || true' USR1

while true; do
    RESUME_FROM=$({{ muster }} checkpoint latest) || [ $? = 1 ]
    rm -rf "$SAVE_TO"
    mkdir "$SAVE_TO"
    if [ "$is_late" ]; then exec scontrol requeue "$SLURM_JOB_ID"; fi

    {{ program or 'bash "$SLURM_SUBMIT_DIR"/' ~ name ~ '-counter.sh' }} &
    pid=$! status=0
    # A signal cuts a wait short.
    while kill -0 $pid 2>/dev/null; do wait $pid || true; done
    wait $pid || status=$?
    pid=''
    if [ $status != 75 ]; then exit $status; fi
    {{ muster }} checkpoint publish --keep 2 "$SAVE_TO"
done
