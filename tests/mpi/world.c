// Prints its rank, the world's size, its node's share of the world, and the sum of all ranks.
// An argument names what the last rank does instead, while the others wait for it.
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char large[1 << 20];  // MPIs copy large messages in other ways than small ones.

int main(int argc, char **argv) {
    int rank, size, neighbours, sum;
    MPI_Comm node;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &neighbours);
    MPI_Bcast(large, sizeof large, MPI_CHAR, 0, MPI_COMM_WORLD);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (argc > 1 && rank == size - 1) {
        if (!strcmp(argv[1], "abort")) MPI_Abort(MPI_COMM_WORLD, 7);
        if (!strcmp(argv[1], "crash")) raise(SIGKILL);
        exit(0);
    }
    printf("%d/%d %d %d\n", rank, size, neighbours, sum);
    return MPI_Finalize();
}
