<# A parameter sweep: one task for each row of a table #>
{% include "_directives" %}
#SBATCH --ntasks=1
#SBATCH --cpus-per-task={{ cpus_per_task }}
# A task for each row. To run at most ten at a time, add %10.
#SBATCH --array=1-{{ rows }}
{% set folder = "$SLURM_ARRAY_JOB_ID/$SLURM_ARRAY_TASK_ID" %}
{% include "_start" %}
# This sets ${{ columns | join(", $") }}. Each task reads the table when it starts.
{{ muster }} row {{ table }} "$SLURM_ARRAY_TASK_ID" >parameters.sh
source ./parameters.sh
export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK
{% if program %}
{{ program }}
{% else %}
echo "{% for name in columns %}{{ name }}=${{ name }}{{ "" if loop.last else " " }}{% endfor %}"
{% endif %}
