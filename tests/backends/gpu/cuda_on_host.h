// Enough of CUDA to run a kernel's source on the host. A block's threads are coroutines that take
// turns at each barrier.
#include <ucontext.h>

#define __device__
#define __global__
#define __shared__ static
#define __launch_bounds__(threads)

extern "C" {
float fmaf(float, float, float), fabsf(float), sqrtf(float), floorf(float);
double fma(double, double, double), fabs(double), sqrt(double), floor(double);
}

using u32 = unsigned int;
using u64 = unsigned long long;
inline u32 __float_as_uint(float x) { return __builtin_bit_cast(u32, x); }
inline float __uint_as_float(u32 x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline u32 __umulhi(u32 a, u32 b) { return (u64)a * b >> 32; }
inline u64 __umul64hi(u64 a, u64 b) { return (unsigned __int128)a * b >> 64; }

static struct { u32 x; } threadIdx, blockIdx, blockDim, gridDim;
static ucontext_t scheduler, contexts[1024];
static bool finished;

inline void __syncthreads() { swapcontext(&contexts[threadIdx.x], &scheduler); }

template <class T> T __shfl_xor_sync(u32, T value, int distance) {
    static T lanes[1024];
    lanes[threadIdx.x] = value;
    __syncthreads();
    value = lanes[(threadIdx.x & ~31) | ((threadIdx.x ^ distance) & 31)];
    __syncthreads();
    return value;
}

static void (*body)();

static void run_block_in_turns() {
    static char stacks[1024][1 << 16];
    for (u32 i = 0; i < blockDim.x; i++) {
        getcontext(&contexts[i]);
        contexts[i].uc_stack = {stacks[i], 0, sizeof stacks[i]};
        contexts[i].uc_link = &scheduler;
        makecontext(&contexts[i], [] { body(), finished = true; }, 0);
    }
    for (finished = false; !finished;)
        for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++)
            swapcontext(&scheduler, &contexts[threadIdx.x]);
}

template <class... Types>
void launch(void (*kernel)(Types...), u32 blocks, u32 threads, bool barriers, void **arguments) {
    auto call = [=] {
        void **next = arguments;
        struct InOrder { InOrder(void (*f)(Types...), Types... values) { f(values...); } };
        InOrder{kernel, *(Types *)*next++...};
    };
    static decltype(call) *current;
    current = &call, body = [] { (*current)(); };
    gridDim.x = blocks, blockDim.x = threads;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
        if (barriers) run_block_in_turns();
        else for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) call();
}

#define EXPOSE(kernel) \
    extern "C" void launch_##kernel(u32 blocks, u32 threads, bool barriers, void **arguments) { \
        launch(kernel, blocks, threads, barriers, arguments); \
    }
