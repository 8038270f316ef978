// The stages that a scan unit's N lanes share: dealing out the job, and sending on their keys and checksums.
#pragma once

#include "config.h"
#include "key.h"
#include "lane.h"

using PartFifo = hls::stream<uint32_t, 32>;

// Lanes get the header and the query codes. The key stage gets the factors and each round's live bits.
template <int N>
void deal_job(Link<32> &job, HeaderFifo to_readers[N], HeaderFifo to_dots[N], CodeFifo codes[N],
              HeaderFifo &to_keys, PartFifo &key_parts) {
  const Header header = read_header(job);
  to_keys.write(header);
deal_header:
  for (int lane = 0; lane < N; lane++) {
#pragma HLS unroll
    to_readers[lane].write(header);
    to_dots[lane].write(header);
  }

pass_factors:
  for (int i = 0; i < FACTOR_PARTS; i++) {
#pragma HLS pipeline II=1
    key_parts.write(next(job));
  }

  const uint32_t count = code_parts(header);
deal_codes:
  for (uint32_t i = 0; i < count; i++) {
#pragma HLS pipeline II=1
#pragma HLS loop_tripcount min=64 max=3072
    const uint32_t part = next(job);
  each_lane:
    for (int lane = 0; lane < N; lane++) {
#pragma HLS unroll
      codes[lane].write(part);
    }
  }

pass_live_bits:
  for (uint32_t round = 0; round < header.rounds; round++) {
#pragma HLS pipeline II=1
#pragma HLS loop_tripcount min=4 max=32768
    key_parts.write(next(job));
  }
}

// A round is one row from each lane: rows that follow each other in the gallery. Each clock makes one beat,
// with a round's N keys for one query. So the lanes share that query's factors, and one link to the sorter.
template <int FIRST_LANE, int N>
void make_keys(HeaderFifo &headers, PartFifo &parts, RowFifo rows[N], Link<512> &keys) {
  static_assert(64 + N * Key::width <= 512, "a round's keys fit one beat");
  const Header header = headers.read();

  Factor factors[QUERIES][TERMS];
#pragma HLS array_partition variable=factors type=complete dim=2
  Dot mantissa = 0;
load_queries:
  for (int q = 0; q < QUERIES; q++) {
  load_factors:
    for (int i = 0; i < 2 * TERMS; i++) {
#pragma HLS pipeline II=1
      const int32_t part = parts.read();
      if (i % 2) factors[q][i / 2] = Factor{mantissa, part};
      mantissa = part;
    }
  }

  Row held[N] = {};
#pragma HLS array_partition variable=held type=complete dim=0
  ap_uint<N> live = 0;
  ap_uint<4> query = 0;
  const ap_uint<4> last_query = header.queries - 1;
  static_assert(QUERIES <= 16, "a query's number has four bits");
  uint32_t first_row = FIRST_LANE;
  const uint32_t beats = header.rounds * (last_query + 1);

scan_rounds:
  for (uint32_t i = 0; i < beats; i++) {
#pragma HLS pipeline II=1 style=frp
#pragma HLS loop_tripcount min=4 max=196608
    if (query == 0) live = parts.read() >> FIRST_LANE;
    Factor own_factors[TERMS];
#pragma HLS array_partition variable=own_factors type=complete
  fetch_factors:
    for (int term = 0; term < TERMS; term++) {
#pragma HLS unroll
      own_factors[term] = factors[query][term];
    }

    Word beat = 0;
    beat.range(31, 0) = first_row;
    beat.range(47, 32) = live;
    beat.range(55, 48) = query;
  each_lane:
    for (int lane = 0; lane < N; lane++) {
#pragma HLS unroll
      if (query == 0) held[lane] = rows[lane].read();
      const Key key = key_of(held[lane].terms, held[lane].dots[0], own_factors);
      beat.range(95 + 32 * lane, 64 + 32 * lane) = key;
    shift_dots:  // a shift register is smaller than a multiplexer
      for (int q = 1; q < QUERIES; q++) {
#pragma HLS unroll
        held[lane].dots[q - 1] = held[lane].dots[q];
      }
    }
    send<512>(keys, beat);

    if (query == last_query) {
      first_row += LANES;
      query = 0;
    } else {
      query++;
    }
  }
  send<512>(keys, header.sequence, true);
}

template <int N>
void send_sums(SumFifo sums[N], Link<64> &lane_sums) {
each_sum:
  for (int lane = 0; lane < N; lane++) {
#pragma HLS unroll
    send<64>(lane_sums, sums[lane].read(), lane == N - 1);
  }
}
