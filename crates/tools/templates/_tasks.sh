#SBATCH --nodes={{ nodes }}
{% if ntasks %}
#SBATCH --ntasks={{ ntasks }}
{% else %}
#SBATCH --ntasks-per-node={{ ntasks_per_node }}
{% endif %}
