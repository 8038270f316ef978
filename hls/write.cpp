// The writer stores the sorter's output in HBM, and seals it with the build's fingerprint and a checksum.
#include "config.h"

extern "C" void facesieve_write(uint64_t *results, Link<64> &sorted) {
  PRAGMA(HLS interface mode=m_axi port=results bundle=gmem offset=slave depth=RESULT_WORDS
         max_write_burst_length=64 num_write_outstanding=4 max_read_burst_length=2 num_read_outstanding=1
         max_widen_bitwidth=64)
#pragma HLS interface mode=axis port=sorted

  static_assert(RESULT_WORDS == SORTED_BEATS + 2, "the host expects the fingerprint and the checksum");
  uint64_t checksum = 0;  // modulo 2^64
write_results:
  for (int i = 0; i < RESULT_WORDS; i++) {
#pragma HLS pipeline II=1
    uint64_t word = i == SORTED_BEATS ? FINGERPRINT : checksum;
    if (i < SORTED_BEATS) word = sorted.read().data;
    results[i] = word;  // one unconditional store, so that Vitis infers bursts
    checksum += word;
  }
}
