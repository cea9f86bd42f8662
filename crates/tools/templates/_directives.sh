#!/bin/bash
#SBATCH --job-name={{ name }}
{% if partition %}
#SBATCH --partition={{ partition }}
{% endif %}
{% if account %}
#SBATCH --account={{ account }}
{% endif %}
{% if qos %}
#SBATCH --qos={{ qos }}
{% endif %}
#SBATCH --output={{ log }}
# The job is ended when its time is up{{ "" if max_time == "UNLIMITED" else ", which can be at most " ~ max_time }}.
#SBATCH --time={{ time }}
# A node has {{ node_cpus }} CPUs and {{ node_memory }} of memory. After a run, muster report says what was used.
#SBATCH {{ memory }}
{% if gpus %}
#SBATCH --gres=gpu:{{ gpus }}
{% endif %}
{% if licence %}
#SBATCH --licenses={{ licence }}
{% endif %}
