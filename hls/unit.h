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
#pragma HLS loop_tripcount min=32 max=3072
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
#pragma HLS loop_tripcount min=8 max=32768
    key_parts.write(next(job));
  }
}

// A beat with this label and no keys.
inline Word empty_beat(uint32_t label) {
#pragma HLS inline
  Word beat = label;
clear_slots:
  for (int bit = 32; bit < 512; bit += Key::width) {
#pragma HLS unroll
    beat.range(bit + Key::width - 1, bit) = Key(NO_KEY);
  }
  return beat;
}

// A round is one row from each lane: rows that follow each other in the gallery. Each clock makes one beat,
// with a round's keys for a group of three queries. So the lanes share those queries' factors, and one link
// to the sorter. Six queries take two clocks, and a row of two words takes longer than that to read.
template <int FIRST_LANE, int N>
void make_keys(HeaderFifo &headers, PartFifo &parts, RowFifo rows[N], Link<512> &keys) {
#pragma HLS expression_balance off
  static_assert(N <= BEAT_LANES, "a round's keys fit one beat");
  const Header header = headers.read();

  constexpr int GROUP_FACTORS = BEAT_QUERIES * FACTORS;
  Factor table[GROUPS][GROUP_FACTORS] = {};
#pragma HLS array_partition variable=table type=complete dim=0
load_factors:
  for (int i = 0; i < FACTOR_PARTS; i++) {
#pragma HLS pipeline II=1
    table[i / GROUP_FACTORS][i % GROUP_FACTORS] = static_cast<int32_t>(parts.read());
  }

  Row held[N] = {};
#pragma HLS array_partition variable=held type=complete dim=0
  ap_uint<N> live = 0;
  ap_uint<ROW_BITS> first_row = FIRST_LANE;
  ap_uint<32 - ROW_BITS> group = 0;
  const ap_uint<5> queries = header.queries;
  const ap_uint<32 - ROW_BITS> last_group = (queries - 1) / BEAT_QUERIES;
  const uint32_t beats = header.rounds * (last_group + 1);

scan_rounds:
  for (uint32_t i = 0; i < beats; i++) {
#pragma HLS pipeline II=1 style=frp
#pragma HLS loop_tripcount min=8 max=65536
    if (group == 0) {
      live = parts.read() >> FIRST_LANE;
    take_rows:
      for (int lane = 0; lane < N; lane++) {
#pragma HLS unroll
        held[lane] = rows[lane].read();
      }
    }

    Word beat = empty_beat(group.to_uint() << ROW_BITS | first_row.to_uint());
  each_query:
    for (int slot = 0; slot < BEAT_QUERIES && slot < QUERIES; slot++) {
#pragma HLS unroll
      const ap_uint<5> query = group * BEAT_QUERIES + slot;
      Factors factors;
      factors.square = table[group][slot * FACTORS];
      factors.tail = table[group][slot * FACTORS + 1];
      factors.error = table[group][slot * FACTORS + 2];
      factors.stray_key = table[group][slot * FACTORS + 3];
    each_lane:
      for (int lane = 0; lane < N; lane++) {
#pragma HLS unroll
        const Key key = key_of(held[lane].terms, held[lane].dots[slot], factors);
        const int bit = 32 + Key::width * (slot * BEAT_LANES + lane);
        if (live[lane] && query < queries) beat.range(bit + Key::width - 1, bit) = key;
      }
    }
    send<512>(keys, beat);

  next_dots:  // a shift register is smaller than a multiplexer
    for (int lane = 0; lane < N; lane++) {
#pragma HLS unroll
    shift_dots:
      for (int q = BEAT_QUERIES; q < QUERIES; q++) {
#pragma HLS unroll
        held[lane].dots[q - BEAT_QUERIES] = held[lane].dots[q];
      }
    }
    if (group == last_group) {
      first_row += LANES;
      group = 0;
    } else {
      group++;
    }
  }
  send<512>(keys, empty_beat(header.sequence), true);
}

template <int N>
void send_sums(SumFifo sums[N], Link<64> &lane_sums) {
each_sum:
  for (int lane = 0; lane < N; lane++) {
#pragma HLS unroll
    send<64>(lane_sums, sums[lane].read(), lane == N - 1);
  }
}
