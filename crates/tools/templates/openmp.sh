<# One process with many threads, on one node #>
{% include "_directives" %}
#SBATCH --ntasks=1
#SBATCH --cpus-per-task={{ cpus_per_task }}
{% include "_start" %}
# A thread for each CPU.
export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK
{% if not program and compiler %}
{{ compiler }} -O2 -fopenmp "$SLURM_SUBMIT_DIR"/{{ name }}.c -o pi
{% endif %}
{{ program or ("./pi" if compiler else "hostname") }}
