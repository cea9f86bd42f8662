<# MPI ranks, on one node or many #>
{% include "_directives" %}
{% include "_tasks" %}
{% include "_start" %}
# srun starts a rank for each task. Libraries are not to add threads of their own.
export OMP_NUM_THREADS=1
{% if not program and compiler %}
{{ compiler }} -O2 -DUSE_MPI "$SLURM_SUBMIT_DIR"/{{ name }}.c -o pi
{% endif %}
{{ srun }} {{ program or ("./pi" if compiler else "hostname") }}
