// Holds a stream until the host has queued all the work behind it, so that the cost of queueing
// stays outside the timed events. The limit frees the GPU if the host never opens the gate.

extern "C" __global__ void wait_at_gate(const volatile unsigned long long *opened,
                                        unsigned long long limit_cycles) {
  const long long start = clock64();
  while (!*opened && (unsigned long long)(clock64() - start) < limit_cycles) __nanosleep(1000);
}
