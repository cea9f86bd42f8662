#!/bin/bash
#SBATCH --job-name=hello
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --time=00:05:00
#SBATCH --output=hello-%j.out

# Submit this from the top of the repository. It needs Open MPI or MPICH.
set -e
mpicc examples/hello.c -o hello
srun ./hello
