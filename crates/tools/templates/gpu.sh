<# One process with one GPU or more #>
{% include "_directives" %}
#SBATCH --ntasks=1
#SBATCH --cpus-per-task={{ cpus_per_task }}
{% include "_start" %}
# The program sees only the job's own GPUs. Leave CUDA_VISIBLE_DEVICES as it is.
export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK
{{ program or 'echo "$(hostname) gives this job GPU ${CUDA_VISIBLE_DEVICES:-$ROCR_VISIBLE_DEVICES}"' }}
