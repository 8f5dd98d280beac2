// Enough of libcuda for the real cuda-core to load and launch kernels, which do nothing here.
// It refuses what a driver may refuse: a launch without a context, and a load under capture.
#include <cstdint>
#include <cstring>

enum { SUCCESS, INVALID_CONTEXT = 201, NOT_SUPPORTED = 801, CAPTURE_UNSUPPORTED = 900 };
enum { MAJOR = 75, RELAXED = 2 };

struct Config { unsigned grid[3], block[3], shared; void *stream; };

extern "C" {
int capturing, launches;
Config last;            // of the latest launch
uint64_t arguments[2];  // its first two
}

static char loaded[1024];  // a handle is the address of an entry
static int libraries;
static thread_local void *context;
static thread_local int mode;

static int load(void *kernel) {
    if (!*(char *)kernel && capturing && mode != RELAXED) return CAPTURE_UNSUPPORTED;
    *(char *)kernel = 1;
    return SUCCESS;
}

#define PROVIDE(function, parameters, ...) \
    if (!strcmp(name, #function)) *found = (void *)+[] parameters -> int { __VA_ARGS__; return SUCCESS; };

extern "C" int cuGetProcAddress_v2(const char *name, void **found, int, uint64_t, int *) {
    *found = (void *)+[]() -> int { return NOT_SUPPORTED; };
    PROVIDE(cuInit, (unsigned))
    PROVIDE(cuDriverGetVersion, (int *version), *version = 13000)
    PROVIDE(cuGetErrorName, (int, const char **text), *text = "CUDA_ERROR")
    PROVIDE(cuGetErrorString, (int, const char **text), *text = "the stand-in refuses")
    PROVIDE(cuDeviceGetCount, (int *count), *count = 8)
    PROVIDE(cuDeviceGetAttribute, (int *value, int which), *value = which == MAJOR ? 9 : 0)
    PROVIDE(cuDevicePrimaryCtxRetain, (void **primary), *primary = loaded)
    PROVIDE(cuDevicePrimaryCtxRelease, ())
    PROVIDE(cuCtxSetCurrent, (void *given), context = given)
    PROVIDE(cuCtxGetCurrent, (void **current), *current = context)
    PROVIDE(cuThreadExchangeStreamCaptureMode, (int *given), int old = mode; mode = *given; *given = old)
    PROVIDE(cuLibraryLoadData, (void **library, const char *image),
            if (memcmp(image, "\177ELF", 4)) return NOT_SUPPORTED;
            *library = loaded + ++libraries)
    PROVIDE(cuLibraryUnload, ())
    PROVIDE(cuLibraryGetKernel, (void **kernel, void *library), *kernel = library)
    PROVIDE(cuKernelGetFunction, (void **function, void *kernel),
            return context ? load(*function = kernel) : INVALID_CONTEXT)
    PROVIDE(cuLaunchKernelEx, (const Config *config, void *kernel, uint64_t **given),
            last = *config, launches++, arguments[0] = *given[0], arguments[1] = *given[1];
            return context ? load(kernel) : INVALID_CONTEXT)
    return SUCCESS;
}
