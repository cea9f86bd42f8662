# JupyterHub's batchspawner.
job=$(TOKEN=secret OTHER=private sbatch --parsable <<END | tail -1
#!/bin/bash
#SBATCH --output=$PWD/jupyterhub_slurmspawner_%j.log
#SBATCH --job-name=spawner-jupyterhub
#SBATCH --chdir=$PWD
#SBATCH --export=TOKEN,PATH
#SBATCH --get-user-env=L
#SBATCH --time=0:10:00 --mem=100M --cpus-per-task=1 --nodelist=node2
trap 'echo SIGTERM received' TERM
srun sh -c 'echo "\$TOKEN \${OTHER-unset}" >seen; exec sleep 100'
END
)
eventually test -s seen; cat seen
squeue -h -j "$job" -o '%T %B'
scancel "$job"; finish "$job"
echo "afterwards: [$(squeue -h -j "$job" -o '%T %B')]"
squeue -h -j 9999999 -o '%T %B' 2>&1 | head -1
