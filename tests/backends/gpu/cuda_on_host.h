// Enough of CUDA to run a kernel's source on the host. Threads are coroutines. Each warp runs as
// far as its block's next barrier, and each block as far as its cluster's, so a kernel that lacks a
// barrier reads shared memory that still holds NaN.
#include <sys/mman.h>
#include <ucontext.h>

#define __device__
#define __global__
#define __shared__ static
#define __launch_bounds__(...)
#define __cluster_dims__(blocks)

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

#ifndef CLUSTER
#define CLUSTER 1
#endif

enum Scope { WARP, BLOCK, BLOCKS, FINISHED };
static struct { u32 x; } threadIdx, blockIdx, blockDim, gridDim;
static ucontext_t scheduler, *running;
static Scope awaited;
alignas(8) static char shared_memory[CLUSTER][1 << 15];

inline void wait_for(Scope scope) { awaited = scope, swapcontext(running, &scheduler); }
inline void __syncthreads() { wait_for(BLOCK); }
inline bool __syncthreads_or(bool vote) {
    static bool any;
    any = false, wait_for(BLOCK);
    any |= vote, wait_for(BLOCK);
    vote = any, wait_for(BLOCK);
    return vote;
}
inline void __cluster_barrier_arrive() {}
inline void __cluster_barrier_arrive_relaxed() {}
inline void __cluster_barrier_wait() { wait_for(BLOCKS); }

inline void *__cluster_map_shared_rank(void *own, u32 rank) {
    return shared_memory[rank] + ((char *)own - shared_memory[blockIdx.x % CLUSTER]);
}

template <class T> T __shfl_xor_sync(u32, T value, int distance) {
    static T lanes[2][32];
    static bool turns[32];
    u32 lane = threadIdx.x % 32;
    T *own = lanes[turns[lane] ^= 1];
    own[lane] = value;
    wait_for(WARP);
    return own[lane ^ distance];
}

static void (*body)();

static void poison(u32 rank) { __builtin_memset(shared_memory[rank], 0xff, sizeof *shared_memory); }

static void run_block(ucontext_t *threads) {
    do
        for (u32 warp = 0; warp < blockDim.x; warp += 32)
            do
                for (threadIdx.x = warp; threadIdx.x < warp + 32; threadIdx.x++)
                    swapcontext(&scheduler, running = &threads[threadIdx.x]);
            while (awaited == WARP);
    while (awaited == BLOCK);
    if (awaited == FINISHED) poison(blockIdx.x % CLUSTER);
}

static void run_in_turns() {
    const u64 stack = 1 << 18, count = CLUSTER * blockDim.x;
    const u64 size = count * (stack + sizeof(ucontext_t));
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    char *memory = (char *)mmap(0, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    ucontext_t *threads = (ucontext_t *)(memory + count * stack);
    for (u32 rank = 0; rank < CLUSTER; rank++) poison(rank);
    for (u32 first = 0; first < gridDim.x; first += CLUSTER) {
        for (u32 i = 0; i < count; i++) {
            getcontext(&threads[i]);
            threads[i].uc_stack = {memory + i * stack, 0, stack};
            threads[i].uc_link = &scheduler;
            makecontext(&threads[i], [] { body(), awaited = FINISHED; }, 0);
        }
        do
            for (blockIdx.x = first; blockIdx.x < first + CLUSTER; blockIdx.x++)
                run_block(threads + blockIdx.x % CLUSTER * blockDim.x);
        while (awaited != FINISHED);
    }
    munmap(memory, size);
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
    if (barriers) return run_in_turns();
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
        for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) call();
}

#define EXPOSE(kernel) \
    extern "C" void launch_##kernel(u32 blocks, u32 threads, bool barriers, void **arguments) { \
        launch(kernel, blocks, threads, barriers, arguments); \
    }
