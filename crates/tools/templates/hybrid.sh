<# MPI ranks that each have many threads #>
{% include "_directives" %}
{% include "_tasks" %}
#SBATCH --cpus-per-task={{ cpus_per_task }}
{% include "_start" %}
# srun starts a rank for each task, and each has a thread for each of its CPUs.
export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK
{% if not program and compiler %}
{{ compiler }} -O2 -DUSE_MPI -fopenmp "$SLURM_SUBMIT_DIR"/{{ name }}.c -o pi
{% endif %}
{{ srun }} --cpus-per-task="$SLURM_CPUS_PER_TASK" {{ program or ("./pi" if compiler else "hostname") }}
