/* A stand-in for libnvidia-ml.so.1. Each query reads a small file, which a test may change:
 * $FAKE_NVML/HANDLE/NAME, where HANDLE is 1 + index for a GPU and 100 * that + place for an instance.
 * A file `error` there holds the code with which every query fails. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK, NOT_SUPPORTED = 3, NO_PERMISSION, NOT_FOUND = 6, TOO_SMALL };
typedef unsigned long long u64;
struct process { unsigned pid; u64 memory; unsigned instance[2]; };

static FILE *file(long handle, const char *name) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%ld/%s", getenv("FAKE_NVML"), handle, name);
    return fopen(path, "r");
}

static int scan(long handle, const char *name, const char *format, void *to) {
    FILE *in = file(handle, name);
    int found = in && fscanf(in, format, to) == 1;
    if (in) fclose(in);
    return found;
}

static int query(long handle, const char *name, const char *format, void *to) {
    int error;
    if (scan(handle, "error", "%d", &error) && error) return error;
    return scan(handle, name, format, to) ? OK : NOT_SUPPORTED;
}

static int list(long handle, const char *name, unsigned *count, struct process *to) {
    char uuid[96];
    int error = query(handle, "uuid", "%95s", uuid);
    if (error) return error;
    FILE *in = file(handle, name);
    struct process one = {0};
    unsigned found = 0;
    for (; in && fscanf(in, "%u %llu", &one.pid, &one.memory) == 2; found++)
        if (found < *count) to[found] = one;
    if (in) fclose(in);
    error = found > *count ? TOO_SMALL : OK;
    *count = found;
    return error;
}

int nvmlInitWithFlags(unsigned flags) { return OK; }
int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int error) { return "error"; }
int nvmlDeviceGetCount_v2(unsigned *count) { return query(0, "count", "%u", count); }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *handle) {
    char uuid[96];
    return query(*handle = index + 1, "uuid", "%95s", uuid);
}

int nvmlDeviceGetHandleByUUID(const char *uuid, long *handle) {
    char own[96];
    *handle = strtol(strrchr(uuid, '-') + 1, NULL, 10);
    return query(*handle, "uuid", "%95s", own);
}

int nvmlDeviceGetUUID(long handle, char *to, unsigned size) { return query(handle, "uuid", "%95s", to); }
int nvmlDeviceGetName(long handle, char *to, unsigned size) { return query(handle, "name", "%95[^\n]", to); }
int nvmlDeviceGetMinorNumber(long handle, unsigned *to) { return query(handle, "minor", "%u", to); }
int nvmlDeviceGetUtilizationRates(long handle, unsigned *to) { return query(handle, "load", "%u", to); }
int nvmlDeviceGetMigMode(long handle, unsigned *now, unsigned *next) { return query(handle, "mig", "%u", now); }
int nvmlDeviceGetMaxMigDeviceCount(long handle, unsigned *to) { return *to = 7, OK; }

int nvmlDeviceGetMigDeviceHandleByIndex(long parent, unsigned place, long *handle) {
    char uuid[96];
    return scan(*handle = 100 * parent + place, "uuid", "%95s", uuid) ? OK : NOT_FOUND;
}

int nvmlDeviceGetMemoryInfo(long handle, u64 *total_free_used) {
    unsigned mig = 0;
    if (scan(handle, "mig", "%u", &mig) && mig) return NO_PERMISSION;
    scan(handle, "used", "%llu", total_free_used + 2);
    return query(handle, "memory", "%llu", total_free_used);
}

int nvmlDeviceGetComputeRunningProcesses_v3(long handle, unsigned *count, struct process *to) {
    return list(handle, "computing", count, to);
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(long handle, unsigned *count, struct process *to) {
    return list(handle, "drawing", count, to);
}

int nvmlDeviceGetEncoderUtilization(long handle, unsigned *to, unsigned *period) {
    return query(handle, "encoder", "%u", to);
}

struct sample { unsigned pid; u64 time; unsigned load, others[3]; };

int nvmlDeviceGetProcessUtilization(long handle, struct sample *to, unsigned *count, u64 since) {
    FILE *in = file(handle, "loads");
    if (!in) return NOT_SUPPORTED;
    struct sample one = {.time = since + 1};
    unsigned found = 0;
    for (; fscanf(in, "%u %u", &one.pid, &one.load) == 2; found++)
        if (found < *count) to[found] = one;
    fclose(in);
    int error = !found ? NOT_FOUND : found > *count ? TOO_SMALL : OK;
    *count = found;
    return error;
}
