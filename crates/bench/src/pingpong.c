/* Times messages between pairs of ranks, one pair at a time. Each node has two ranks, which are numbered in turn. */
#define _DEFAULT_SOURCE
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MORE, LAST, MOST_BYTES = 1 << 22, ALL_PAIRS_UP_TO = 8 };
static const double SECONDS_PER_SIZE = 0.03;
static char *message, (*names)[MPI_MAX_PROCESSOR_NAME];
static int rank;

/* What this host has sent through the kernel's IP stack, which InfiniBand and RoCE go round. */
static double ip_bytes(void) {
    char header[8192], values[8192], *name, *value, *names_left, *values_left;
    double bytes = 0;
    FILE *file = fopen("/proc/net/netstat", "r");
    while (file && fgets(header, sizeof header, file) && fgets(values, sizeof values, file))
        for (name = strtok_r(header, " ", &names_left), value = strtok_r(values, " ", &values_left); name && value;
             name = strtok_r(NULL, " ", &names_left), value = strtok_r(NULL, " ", &values_left))
            if (!strcmp(name, "OutOctets")) bytes = atof(value);
    if (file) fclose(file);
    return bytes;
}

/* Prints the two nodes, whether IP carried the messages, and each size with its best time one way. */
static void ping(int other) {
    double sent = 0, before = ip_bytes();
    char times[1024] = "";
    for (int bytes = 1; bytes <= MOST_BYTES; bytes *= 4) {
        double began = MPI_Wtime(), best = 1e9;
        for (int trip = 0, tag = MORE; tag == MORE; trip++, sent += bytes) {
            double left = MPI_Wtime();
            if (trip >= 4 && left - began > SECONDS_PER_SIZE) tag = LAST;
            MPI_Send(message, bytes, MPI_BYTE, other, tag, MPI_COMM_WORLD);
            MPI_Recv(message, bytes, MPI_BYTE, other, MORE, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            double took = (MPI_Wtime() - left) / 2;
            if (took > 0 && took < best) best = took;
        }
        sprintf(times + strlen(times), " %d %.4g", bytes, best);
    }
    printf("pair %s %s %d%s\n", names[rank], names[other], ip_bytes() - before > sent / 2, times);
    fflush(stdout);
}

static void pong(int other) {
    MPI_Status status;
    for (int bytes = 1; bytes <= MOST_BYTES; bytes *= 4)
        do {
            MPI_Recv(message, bytes, MPI_BYTE, other, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
            MPI_Send(message, bytes, MPI_BYTE, other, MORE, MPI_COMM_WORLD);
        } while (status.MPI_TAG == MORE);
}

static void measure(int first, int second) {
    MPI_Request barrier;
    if (rank == first) ping(second);
    if (rank == second) pong(first);
    /* The others sleep, since a barrier that spun could take the pair's CPUs. */
    MPI_Ibarrier(MPI_COMM_WORLD, &barrier);
    for (int done = 0; MPI_Test(&barrier, &done, MPI_STATUS_IGNORE), !done;) usleep(5000);
}

int main(void) {
    char own[MPI_MAX_PROCESSOR_NAME] = "", library[MPI_MAX_LIBRARY_VERSION_STRING];
    int ranks, length;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    message = memset(malloc(MOST_BYTES), 1, MOST_BYTES);
    names = malloc(ranks * sizeof own);
    snprintf(own, sizeof own, "%s", getenv("SLURMD_NODENAME"));
    MPI_Allgather(own, sizeof own, MPI_CHAR, names, sizeof own, MPI_CHAR, MPI_COMM_WORLD);

    MPI_Get_library_version(library, &length);
    for (char *end; (end = strpbrk(library, "\n\t"));) *end = ' ';
    if (rank == 0) printf("library %.400s\n", library), fflush(stdout);

    /* Beyond a few nodes, each meets only its neighbours and the one that is farthest from it. */
    int nodes = ranks / 2;
    for (int a = 0; a < nodes; a++)
        for (int b = a; b < nodes; b++)
            if (nodes <= ALL_PAIRS_UP_TO || b - a <= 1 || b - a == nodes / 2 || b - a == nodes - 1) measure(2 * a, 2 * b + 1);
    return MPI_Finalize();
}
