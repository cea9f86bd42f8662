<# One process on one CPU #>
{% include "_directives" %}
#SBATCH --ntasks=1
{% include "_start" %}
{{ program or 'echo "Hello from $(hostname)" | tee hello.txt' }}
