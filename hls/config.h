// The sizes and formats that the kernels share. docs/kernels.md explains the design.
#pragma once

#include <ap_axi_sdata.h>
#include <ap_int.h>
#include <hls_stream.h>

#include <cstdint>

#include "parameters.h"  // generated from the build's build.toml

// A pragma whose arguments may be macros.
#define PRAGMA_TEXT(text) _Pragma(#text)
#define PRAGMA(text) PRAGMA_TEXT(text)

// A name that ends in a unit's number, which may be a macro.
#define PASTE(name, unit) name##unit
#define OF_UNIT(name, unit) PASTE(name, unit)

// The sizes of the testbench's buffers. Only co-simulation uses them.
#define COSIM_JOB_PARTS 8192
#define COSIM_BANK_WORDS 1024

// One process of a dataflow region. To Vitis it is a plain call. The simulator in sim/csim defines it
// to run beside the others, so that a FIFO that is too shallow deadlocks there as it would on a card.
#ifndef STAGE
#define STAGE(...) __VA_ARGS__
#endif

// ---- Rows in HBM: tiles, each a word of terms and then the values of TILE_ROWS rows.

constexpr int WORD_PARTS = 16;  // of 32 bits. A word is one beat of a lane's AXI master.
constexpr int TERM_PARTS = 2;   // of one row
constexpr int TILE_ROWS = WORD_PARTS / TERM_PARTS;
constexpr int MAX_DIM = 1024;
constexpr int WORD_VALUES = HALF_PRECISION ? 32 : 64;
constexpr int MAX_ROW_WORDS = MAX_DIM / WORD_VALUES;

using Word = ap_uint<32 * WORD_PARTS>;

inline uint32_t part_of(const Word &word, int i) {
#pragma HLS inline
  return word.range(32 * i + 31, 32 * i);
}

// ---- The job: a Header, the sorter's settings, factors, query codes and a row mask, all in 32-bit parts.

struct Header {
  uint32_t sequence;    // comes back with the results
  uint32_t rows;        // rows from here on only pad the last tiles
  uint32_t rounds;      // rows in each lane: a multiple of TILE_ROWS
  uint32_t lane_words;  // words in each lane
  uint32_t row_words;   // words of values in a row
  uint32_t queries;     // in use: 1 to QUERIES
  uint32_t masked;      // whether the job ends in a mask; if not, every row is live
};

constexpr int FACTORS = 4;                         // of one query; see key.h
constexpr int QUERY_PARTS = QUERIES * WORD_PARTS;  // one word of each query's codes
constexpr int SETTINGS_PARTS = 3 * QUERIES;        // floor, cursor key, cursor row
constexpr int FACTOR_PARTS = FACTORS * QUERIES;

// ---- Numbers.

using Term = ap_uint<16>;   // on a DSP48E2's narrow port
using Factor = ap_int<27>;  // on its wide port
using Dot = ap_int<26>;     // likewise
using Key = ap_int<16>;

constexpr int KEY_SHIFT = 18;   // bits of a sum that lie below its key
constexpr int KEY_MAX = 32767;  // stands for infinity: the row always survives
constexpr int KEY_MIN = -32767;
constexpr int NO_KEY = -32768;  // below every floor, so the sorter drops it

// ---- Streams between kernels.

template <int BITS>
using Beat = ap_axiu<BITS, 0, 0, 0>;
template <int BITS>
using Link = hls::stream<Beat<BITS>>;

// A beat of keys is a 32-bit label, and then BEAT_LANES keys for each of a group of BEAT_QUERIES queries.
constexpr int BEAT_LANES = 10;
constexpr int BEAT_QUERIES = 3;
constexpr int GROUPS = (QUERIES + BEAT_QUERIES - 1) / BEAT_QUERIES;
constexpr int ROW_BITS = 29;  // of the label. The group's number has the rest.
static_assert(32 + BEAT_QUERIES * BEAT_LANES * Key::width == 512, "a label and the keys fill a beat");
static_assert(GROUPS <= 1 << (32 - ROW_BITS), "a group's number fits the label");

constexpr int SORTED_BEATS = QUERIES * DEPTH + 2;  // the entries, the status and the clock counts

template <int BITS>
void send(Link<BITS> &link, ap_uint<BITS> data, bool last = false) {
#pragma HLS inline
  Beat<BITS> beat;
  beat.data = data;
  beat.keep = -1;
  beat.strb = -1;
  beat.last = last;
  link.write(beat);
}

// The next part of a job, from a link or from a FIFO.
inline uint32_t next(Link<32> &link) {
#pragma HLS inline
  return link.read().data;
}

template <int FIFO_DEPTH>
uint32_t next(hls::stream<uint32_t, FIFO_DEPTH> &fifo) {
#pragma HLS inline
  return fifo.read();
}

template <typename Source>
Header read_header(Source &job) {
#pragma HLS inline
  Header header;
  header.sequence = next(job);
  header.rows = next(job);
  header.rounds = next(job);
  header.lane_words = next(job);
  header.row_words = next(job);
  header.queries = next(job);
  header.masked = next(job);
  return header;
}

// Parts of query codes in a job. Queries that are not in use are there too.
inline uint32_t code_parts(const Header &header) {
#pragma HLS inline
  return header.row_words * QUERY_PARTS;
}
