/* Finds pi as the area under 4 / (1 + x * x). The ranks share the strips, and so do each rank's threads. */
#include <stdio.h>
#ifdef USE_MPI
#include <mpi.h>
#endif
#ifdef _OPENMP
#include <omp.h>
#endif

int main(void) {
    const long strips = 400000000;
    int rank = 0, ranks = 1, threads = 1;
    double sum = 0;
#ifdef USE_MPI
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
#endif
#ifdef _OPENMP
    threads = omp_get_max_threads();
#pragma omp parallel for reduction(+ : sum)
#endif
    for (long strip = rank; strip < strips; strip += ranks) {
        double x = (strip + 0.5) / strips;
        sum += 4 / (1 + x * x);
    }
#ifdef USE_MPI
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    MPI_Finalize();
#endif
    if (rank == 0) printf("pi is %.6f, from %d rank(s) of %d thread(s)\n", sum / strips, ranks, threads);
    return 0;
}
