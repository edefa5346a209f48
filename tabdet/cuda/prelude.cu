// What every program starts with. It includes no header, so no CUDA toolkit is needed.

typedef long long Int;
typedef unsigned long long Word;
typedef unsigned char Byte;

#define KERNEL(most_threads) extern "C" __global__ void __launch_bounds__(most_threads)
#define DEVICE __device__ __forceinline__

// Kernels share out their work with these, and so give one result for any size of block or grid.
#define ACROSS_BLOCK(i, n) for (Int i = threadIdx.x; i < (n); i += blockDim.x)
#define ACROSS_GRID(i, n)                                        \
  for (Int i = Int(blockIdx.x) * blockDim.x + threadIdx.x; i < (n); \
       i += Int(gridDim.x) * blockDim.x)

DEVICE Int to_bits(double x) { return __double_as_longlong(x); }
DEVICE double from_bits(Int bits) { return __longlong_as_double(bits); }
DEVICE Int shift_left(Int x, Int n) { return Int(Word(x) << n); }
DEVICE Int least(Int a, Int b) { return a < b ? a : b; }
DEVICE Int greatest(Int a, Int b) { return a > b ? a : b; }

#define INFINITE from_bits(0x7FF0000000000000LL)
