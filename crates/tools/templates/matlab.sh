<# MATLAB with no window, and a pool for parfor #>
{% include "_directives" %}
#SBATCH --ntasks=1
#SBATCH --cpus-per-task={{ cpus_per_task }}
{% include "_start" %}
{% include "_pool" %}

statement={{ program or "'total = 0; parfor k = 1:100, total = total + k; end; disp(total)'" }}
matlab -batch "addpath(getenv('SLURM_SUBMIT_DIR')); $pool $statement"
