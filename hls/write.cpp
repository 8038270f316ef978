// The writer stores the sorter's output and the other kernels' checksums in HBM. It seals them with the
// build's fingerprint and their sum.
#include "config.h"

#define SUMS_PARAMETER(n) , Link<64> &lane_sums##n
#define SUMS_INTERFACE(n) PRAGMA(HLS interface mode=axis port=lane_sums##n)
#define READ_SUMS(n) \
  if (lane >= UNIT_FIRST_LANE[n] && lane < UNIT_FIRST_LANE[n] + UNIT_LANES[n]) word = lane_sums##n.read().data;

extern "C" void facesieve_write(uint64_t *results, Link<64> &sorted,
                                Link<64> &job_sum EACH_UNIT(SUMS_PARAMETER)) {
  PRAGMA(HLS interface mode=m_axi port=results bundle=gmem offset=slave depth=RESULT_WORDS
         max_write_burst_length=64 num_write_outstanding=4 max_read_burst_length=2 num_read_outstanding=1
         max_widen_bitwidth=64)
#pragma HLS interface mode=axis port=sorted
#pragma HLS interface mode=axis port=job_sum
  EACH_UNIT(SUMS_INTERFACE)

  static_assert(RESULT_WORDS == SORTED_BEATS + 1 + LANES + 2, "the host expects these words");
  uint64_t seal = 0;  // modulo 2^64
write_results:
  for (int i = 0; i < RESULT_WORDS; i++) {
#pragma HLS pipeline II=1
    const int lane = i - (SORTED_BEATS + 1);
    uint64_t word = lane == LANES ? FINGERPRINT : seal;
    if (i < SORTED_BEATS) word = sorted.read().data;
    if (i == SORTED_BEATS) word = job_sum.read().data;
    EACH_UNIT(READ_SUMS)
    results[i] = word;  // one unconditional store, so that Vitis infers bursts
    seal += word;
  }
}
