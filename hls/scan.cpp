// A scan unit: the lanes of one SLR. Compile it with -DUNIT=n to get the kernel facesieve_scan<n>.
//
//   job ─► deal_job ─┬─► read_words ─► dot_rows ─┬─► make_keys ─► keys
//                    └─► read_words ─► dot_rows ─┘
//                          ▲     └─► send_sums ─► lane_sums
//                   bank0, bank1, ...
#include "unit.h"

// Each AXI master must be an argument of its own, so EACH_LANE repeats these for the unit's lanes.
// 16 bursts of 32 words in flight cover HBM's latency several times over, in one depth of block RAM.
#define BANK_PARAMETER(n) const Word *bank##n,
#define BANK_INTERFACE(n)                                                                         \
  PRAGMA(HLS interface mode=m_axi port=bank##n bundle=gmem##n offset=slave depth=COSIM_BANK_WORDS \
         max_read_burst_length=32 num_read_outstanding=16 max_write_burst_length=2 num_write_outstanding=1)
#define LANE_STAGES(n)                                          \
  STAGE(read_words(bank##n, to_readers[n], words[n], sums[n])); \
  STAGE(dot_rows(to_dots[n], codes[n], words[n], rows[n]));

#define EACH_LANE OF_UNIT(EACH_LANE_, UNIT)

extern "C" void OF_UNIT(facesieve_scan, UNIT)(EACH_LANE(BANK_PARAMETER) Link<32> &job, Link<512> &keys,
                                              Link<64> &lane_sums) {
  EACH_LANE(BANK_INTERFACE)
#pragma HLS interface mode=axis port=job
#pragma HLS interface mode=axis port=keys
#pragma HLS interface mode=axis port=lane_sums
#pragma HLS dataflow

  constexpr int N = UNIT_LANES[UNIT];
  HeaderFifo to_readers[N], to_dots[N], to_keys;
  CodeFifo codes[N];
  PartFifo key_parts;
  WordFifo words[N];
  RowFifo rows[N];
  SumFifo sums[N];
#pragma HLS bind_storage variable=words type=fifo impl=bram
#pragma HLS bind_storage variable=rows type=fifo impl=bram

  STAGE(deal_job<N>(job, to_readers, to_dots, codes, to_keys, key_parts));
  EACH_LANE(LANE_STAGES)
  STAGE(make_keys<UNIT_FIRST_LANE[UNIT], N>(to_keys, key_parts, rows, keys));
  STAGE(send_sums<N>(sums, lane_sums));
}
