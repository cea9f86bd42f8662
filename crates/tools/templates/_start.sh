
set -e
{% for module in modules %}
module load {{ module }}
{% endfor %}

# Each run works in a directory of its own, so name your files as "$SLURM_SUBMIT_DIR"/file.
export RESULTS=$SLURM_SUBMIT_DIR/results/$SLURM_JOB_NAME-{{ folder | default("$SLURM_JOB_ID") }}
mkdir -p "$RESULTS"
cd "$RESULTS"

