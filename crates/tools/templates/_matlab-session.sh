set -e
{% for module in modules %}
module load {{ module }}
{% endfor %}
command -v matlab >/dev/null || { echo "$SLURMD_NODENAME has no matlab on its PATH; name its module with --module" >&2; exit 127; }
{% include "_pool" %}
matlab "$1" -nosplash -r "$pool"
