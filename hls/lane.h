// A lane: one HBM pseudo-channel in, and each row's terms and dot products out. It takes a word a clock.
#pragma once

#include "checksum.h"
#include "config.h"
#include "dot.h"
#include "key.h"

struct Row {
  Terms terms;
  Dot dots[QUERIES];
};

using HeaderFifo = hls::stream<Header, 2>;
using CodeFifo = hls::stream<uint32_t, 4>;
using SumFifo = hls::stream<uint64_t, 2>;
// These two keep the channel busy while the sorter stalls, as it does at the start of every pass. They are in
// block RAM, which is idle, whereas LUTs are scarce.
using WordFifo = hls::stream<Word, QUEUED_WORDS>;
using RowFifo = hls::stream<Row, QUEUED_ROWS>;

// One unconditional, sequential read, so that Vitis makes it one run of bursts.
inline void read_words(const Word *bank, HeaderFifo &headers, WordFifo &words, SumFifo &sum) {
#pragma HLS inline off
  const uint32_t count = headers.read().lane_words;
  Checksum checksum;
read_bank:
  for (uint32_t i = 0; i < count; i++) {
#pragma HLS pipeline II=1
#pragma HLS loop_tripcount min=9 max=4194304
    const Word word = bank[i];
    words.write(word);
    checksum.add(fold(word));
  }
  sum.write(checksum.value());
}

inline void dot_rows(HeaderFifo &headers, CodeFifo &codes, WordFifo &words, RowFifo &rows) {
#pragma HLS inline off
  // Sums stay chains, which the DSPs' own adders can take. Balanced into trees they would go to LUTs.
#pragma HLS expression_balance off
  using Arithmetic = Multiplier<HALF_PRECISION>;
  const Header header = headers.read();
  const ap_uint<5> last_word = header.row_words - 1;
  static_assert(MAX_ROW_WORDS <= 32, "a word's place in its row has five bits");

  // Each lane has its own copy of the queries, in LUT RAM beside its DSPs. Simple dual-port LUT RAM
  // packs more bits in a LUT than single-port does.
  uint32_t store[MAX_ROW_WORDS][QUERY_PARTS];
#pragma HLS array_partition variable=store type=complete dim=2
#pragma HLS bind_storage variable=store type=ram_s2p impl=lutram
load_words:
  for (uint32_t word = 0; word < header.row_words; word++) {
#pragma HLS loop_tripcount min=1 max=32
  load_parts:
    for (int part = 0; part < QUERY_PARTS; part++) {
#pragma HLS pipeline II=1
      store[word][part] = codes.read();
    }
  }

  uint32_t tile_terms[WORD_PARTS] = {};
#pragma HLS array_partition variable=tile_terms type=complete
  Arithmetic::Sum totals[QUERIES] = {};
#pragma HLS array_partition variable=totals type=complete
  bool at_terms = true;
  ap_uint<3> row = 0;   // in the tile
  ap_uint<5> word = 0;  // in the row
  static_assert(TILE_ROWS == 8, "row counts modulo TILE_ROWS");

  // Tiles, rows and words are one flat loop, so the pipeline never drains between rows. It is free-running,
  // because a stall signal to every DSP of the lane would be the design's widest net.
scan_words:
  for (uint32_t i = 0; i < header.lane_words; i++) {
#pragma HLS pipeline II=1 style=frp
#pragma HLS loop_tripcount min=9 max=4194304
    const Word next_word = words.read();
    uint32_t values[WORD_PARTS];
#pragma HLS array_partition variable=values type=complete
  split_word:
    for (int part = 0; part < WORD_PARTS; part++) {
#pragma HLS unroll
      values[part] = part_of(next_word, part);
      if (at_terms) tile_terms[part] = values[part];
    }
    if (at_terms) {
      at_terms = false;
      continue;
    }

    uint32_t queries[QUERY_PARTS];
#pragma HLS array_partition variable=queries type=complete
  fetch_queries:
    for (int part = 0; part < QUERY_PARTS; part++) {
#pragma HLS unroll
      queries[part] = store[word][part];
    }
    Arithmetic::Sum sums[QUERIES];
#pragma HLS array_partition variable=sums type=complete
    Arithmetic::multiply(values, queries, sums);

    Row result;
  accumulate:
    for (int q = 0; q < QUERIES; q++) {
#pragma HLS unroll
      totals[q] = sums[q] + (word == 0 ? Arithmetic::Sum(0) : totals[q]);
      result.dots[q] = Arithmetic::narrow(totals[q]);
    }

    if (word == last_word) {
      result.terms = unpack_terms(tile_terms[TERM_PARTS * row], tile_terms[TERM_PARTS * row + 1]);
      rows.write(result);
      at_terms = row == TILE_ROWS - 1;
      row++;
      word = 0;
    } else {
      word++;
    }
  }
}
