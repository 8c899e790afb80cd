// Uses Slurm's libpmi2 as an MPI would. Each rank prints what the next one has put.
#include <slurm/pmi2.h>
#include <stdio.h>

#define CHECK(call) if (call) return fprintf(stderr, "%s failed\n", #call), 1

int main(void) {
    int spawned, size, rank, number, length, found;
    char job[256], key[64], value[1024], mapping[1024], shared[1024];
    CHECK(PMI2_Init(&spawned, &size, &rank, &number));
    CHECK(PMI2_Job_GetId(job, sizeof job));
    CHECK(PMI2_Info_GetJobAttr("PMI_process_mapping", mapping, sizeof mapping, &found));
    sprintf(key, "key-%d", rank);
    sprintf(value, "a=b; from %d", rank);
    if (rank % 2) CHECK(PMI2_Info_PutNodeAttr("segment", key));
    CHECK(PMI2_Info_GetNodeAttr("segment", shared, sizeof shared, &found, 1));
    CHECK(PMI2_KVS_Put(key, value));
    CHECK(PMI2_KVS_Fence());
    sprintf(key, "key-%d", (rank + 1) % size);
    CHECK(PMI2_KVS_Get(job, PMI2_ID_NULL, key, value, sizeof value, &length));
    printf("%d %s %s %s\n", rank, mapping, shared, value);
    return PMI2_Finalize();
}
