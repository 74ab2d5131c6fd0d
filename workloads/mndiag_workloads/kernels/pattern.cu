// Writing and checking the test pattern. Word i of a buffer depends on a 64-bit seed and on i, so
// data that is stale, shifted or from another GPU does not match.
//
// The kernels keep to the subset of CUDA that is also C: the tests build them for the CPU.

typedef unsigned long long u64;

static __device__ u64 pattern_word(u64 seed, u64 index) {
  u64 x = seed + (index + 1) * 0x9e3779b97f4a7c15ull;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ull;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebull;
  return x ^ (x >> 31);
}

extern "C" __global__ void fill_pattern(u64 *buffer, u64 words, u64 seed) {
  const u64 stride = (u64)gridDim.x * blockDim.x;
  for (u64 i = (u64)blockIdx.x * blockDim.x + threadIdx.x; i < words; i += stride)
    buffer[i] = pattern_word(seed, i);
}

// tally[0] counts the words that are right, so that a check which never ran cannot pass.
// tally[1] is the distance in words from the first wrong word to the end. Both start at zero.
extern "C" __global__ void check_pattern(const u64 *buffer, u64 words, u64 seed, u64 *tally) {
  const u64 stride = (u64)gridDim.x * blockDim.x;
  u64 right = 0, first_wrong = words;
  for (u64 i = (u64)blockIdx.x * blockDim.x + threadIdx.x; i < words; i += stride) {
    if (buffer[i] == pattern_word(seed, i))
      right++;
    else if (first_wrong == words)
      first_wrong = i;
  }
  atomicAdd(&tally[0], right);
  if (first_wrong < words) atomicMax(&tally[1], words - first_wrong);
}

// One thread's chain of loads, 128 bytes apart. A volatile load cannot start before the one ahead of it
// has been found right, so no two overlap; at a wrong word the chain ends, and the tally falls short.
extern "C" __global__ void chase_pattern(const volatile u64 *buffer, u64 loads, u64 seed, u64 *tally) {
  u64 right = 0;
  while (right < loads && buffer[16 * right] == pattern_word(seed, 16 * right)) right++;
  tally[0] = right;
}
