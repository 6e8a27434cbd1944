/* A stand-in for NVIDIA's library, with made-up readings. Device 1 is like an H100, 2 is in MIG mode with the instance
 * 3, and the third GPU has fallen off the bus. A function that is missing here is one that an old driver lacks.
 *
 * With -DMIG_NODE, the first GPU is in MIG mode with the instances 3 and 4, the second is whole, and none is lost.
 * With -DNO_DRIVER, the library is installed and the kernel's module is not. */
#include <stdio.h>

typedef unsigned long long wide;
typedef long device;
enum { OK, NOT_SUPPORTED = 3, NOT_FOUND = 6, DRIVER_NOT_LOADED = 9, TIMEOUT = 10, LOST = 15 };
static const wide GIB = 1ull << 30;

#ifdef MIG_NODE
static const device GPUS[] = {2, 1};
static const unsigned INSTANCES = 2;
#else
static const device GPUS[] = {1, 2, 0};
static const unsigned INSTANCES = 1;
#endif

#ifdef NO_DRIVER
int nvmlInit_v2(void) { return DRIVER_NOT_LOADED; }
#else
int nvmlInit_v2(void) { return OK; }
#endif
int nvmlShutdown(void) { return OK; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = sizeof GPUS / sizeof *GPUS; return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, device *d) { *d = GPUS[index]; return *d ? OK : LOST; }
int nvmlDeviceGetName(device d, char *name, unsigned size) { snprintf(name, size, "Fake %ld", d); return OK; }
int nvmlDeviceGetUUID(device d, char *id, unsigned size) { snprintf(id, size, "%s-%ld", d >= 3 ? "MIG" : "GPU", d); return OK; }
int nvmlDeviceGetMinorNumber(device d, unsigned *minor) { *minor = 2 - d; return OK; }
int nvmlDeviceGetUtilizationRates(device d, unsigned *rates) { rates[0] = 87; rates[1] = 20; return d == 1 ? OK : NOT_SUPPORTED; }
int nvmlDeviceGetMemoryInfo_v2(device d, wide *memory) { memory[1] = (d >= 3 ? 10 : 80) * GIB; memory[4] = (d == 1 ? 60 : d == 4 ? 7 : 5) * GIB; return OK; }
int nvmlDeviceGetPowerUsage(device d, unsigned *milliwatts) { *milliwatts = 90000; return OK; }
int nvmlDeviceGetEnforcedPowerLimit(device d, unsigned *milliwatts) { *milliwatts = 700000; return OK; }
int nvmlDeviceGetTotalEnergyConsumption(device d, wide *millijoules) { static wide total; if (d != 1) return NOT_SUPPORTED; *millijoules = total += 3000000; return OK; }
int nvmlDeviceGetTemperature(device d, int sensor, unsigned *celsius) { *celsius = d == 1 ? 61 : 4294967295u; return OK; }
int nvmlDeviceGetClockInfo(device d, int clock, unsigned *megahertz) { *megahertz = clock == 1 ? 1980 : 2619; return OK; }
int nvmlDeviceGetCurrentClocksThrottleReasons(device d, wide *bits) { *bits = d == 1 ? 0x4 | 0x10000 : 0x1; return OK; }
int nvmlDeviceGetTotalEccErrors(device d, int kind, int counter, wide *count) { *count = kind == 0 ? 7 : 0; return OK; }
int nvmlDeviceGetPcieThroughput(device d, int counter, unsigned *kilobytes) { *kilobytes = counter == 1 ? 2000 : 50; return OK; }

int nvmlDeviceGetComputeRunningProcesses_v3(device d, unsigned *count, void *list) {
    int has_room = *count >= 2 && list;
    *count = d == 1 ? 2 : 0;
    return d != 1 || has_room ? OK : 7;
}

int nvmlDeviceGetMigMode(device d, unsigned *current, unsigned *pending) { *current = *pending = d == 2; return OK; }
int nvmlDeviceGetMaxMigDeviceCount(device d, unsigned *count) { *count = 7; return OK; }
int nvmlDeviceGetMigDeviceHandleByIndex(device d, unsigned index, device *part) { *part = 3 + index; return index < INSTANCES ? OK : NOT_FOUND; }

struct metric { unsigned id; int status; double value; const char *names[3]; };
struct metrics { unsigned version, count; void *samples[2]; struct metric all[]; };
int nvmlGpmQueryDeviceSupport(device d, unsigned *support) { support[1] = d == 1; return OK; }
int nvmlGpmSampleAlloc(long *sample) { *sample = 1; return OK; }
int nvmlGpmSampleFree(long sample) { return OK; }
int nvmlGpmSampleGet(device d, long sample) { return OK; }

/* Each has its own id as its value. */
int nvmlGpmMetricsGet(struct metrics *asked) {
    for (struct metric *it = asked->all; it < asked->all + asked->count; it++)
        *it = (struct metric){it->id, OK, it->id, {"", "", ""}};
    return OK;
}

int nvmlEventSetCreate(long *set) { *set = 1; return OK; }
int nvmlEventSetFree(long set) { return OK; }
int nvmlDeviceGetSupportedEventTypes(device d, wide *kinds) { *kinds = 0x8; return OK; }
int nvmlDeviceRegisterEvents(device d, wide kinds, long set) { return OK; }

int nvmlEventSetWait_v2(long set, wide *event, unsigned milliseconds) {
    static int calls;
    event[0] = 1, event[1] = 0x8, event[2] = 79;
    return ++calls == 2 ? OK : TIMEOUT;
}
