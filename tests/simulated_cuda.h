// Enough of CUDA to run tabdet's kernels on a CPU.
//
// A block's threads are fibres, each of which runs from one barrier to the next. Threads and blocks
// take their turns in a shuffled order, so a missing barrier shows as a wrong result. Shared memory
// keeps what the last block left in it.

#include <setjmp.h>
#include <ucontext.h>
#include <utility>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(n)
#define __shared__ static
#define __syncthreads() simulator::pause_at(__LINE__)

static struct { unsigned x, y, z; } threadIdx, blockIdx, blockDim, gridDim;

inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }

#define ATOMIC_ADD(T) inline T atomicAdd(T* to, T x) { T old = *to; *to = old + x; return old; }
ATOMIC_ADD(int) ATOMIC_ADD(unsigned) ATOMIC_ADD(unsigned long long) ATOMIC_ADD(double)

namespace simulator {

const int MOST_THREADS = 1024, STACK_BYTES = (1 << 15) + 320, FINISHED = -1;

static struct Fibre { jmp_buf state; int line; } fibres[MOST_THREADS];
static char stacks[MOST_THREADS][STACK_BYTES];
static jmp_buf scheduler;
static unsigned n_fibres;
static unsigned long long seed;
static void (*call)(long long*);
static long long* words;

static void pause_at(int line) {
  fibres[threadIdx.x].line = line;
  if (!_setjmp(fibres[threadIdx.x].state)) _longjmp(scheduler, 1);
}

static void live() {
  while (true) {
    pause_at(FINISHED);
    call(words);
  }
}

__attribute__((noinline)) static void add_fibre() {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stacks[threadIdx.x = n_fibres++];
  context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, live, 0);
  if (!_setjmp(scheduler)) setcontext(&context);
}

__attribute__((noinline)) static void resume(unsigned thread) {
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) _longjmp(fibres[thread].state, 1);
}

// Visits 0 to n - 1 from a random start, upwards or downwards.
template <class Visit> static void shuffled(unsigned long long n, Visit visit) {
  seed = seed * 6364136223846793005ULL + 1442695040888963407ULL;
  const unsigned long long start = seed >> 33, step = seed >> 32 & 1 ? 1 : n - 1;
  for (unsigned long long i = 0; i < n; i++) visit((start + i * step) % n);
}

// Returns 1 if a block's threads do not all reach the same barrier.
static int run(const long long* shape) {
  gridDim = {unsigned(shape[0]), unsigned(shape[1]), unsigned(shape[2])};
  blockDim = {unsigned(shape[3]), 1, 1};
  while (n_fibres < blockDim.x) add_fibre();
  bool diverged = false;
  shuffled(shape[0] * shape[1] * shape[2], [&](unsigned block) {
    blockIdx = {block % gridDim.x, block / gridDim.x % gridDim.y, block / gridDim.x / gridDim.y};
    while (!diverged) {
      shuffled(blockDim.x, resume);
      for (unsigned i = 0; i < blockDim.x; i++) diverged |= fibres[i].line != fibres[0].line;
      if (fibres[0].line == FINISHED) break;
    }
  });
  if (diverged) n_fibres = 0;
  return diverged;
}

template <class... Arguments, std::size_t... i>
static void unpack(void (*kernel)(Arguments...), long long* given, std::index_sequence<i...>) {
  kernel(__builtin_bit_cast(Arguments, given[i])...);
}

template <class... Arguments> constexpr int count(void (*)(Arguments...)) {
  return sizeof...(Arguments);
}

}  // namespace simulator

// Returns 2 if the kernel takes another number of arguments.
#define EXPORT(kernel)                                                                      \
  extern "C" int launch_##kernel(const long long* shape, long long* words, int n_words) {   \
    using namespace simulator;                                                              \
    call = [](long long* given) {                                                           \
      unpack(kernel, given, std::make_index_sequence<count(kernel)>());                     \
    };                                                                                      \
    simulator::words = words;                                                               \
    return n_words == count(kernel) ? run(shape) : 2;                                       \
  }
