// The dot product of one word of a row with the same word of every query, in one clock.
#pragma once

#include "config.h"

template <bool HALF>
struct Multiplier;

// int8 rows and int8 queries, with two products in each DSP48E2 (the method of AMD's WP486).
//
// Two queries' codes share the 27-bit port as high * 2^18 + low, and the row's value takes the other.
// The host has already taken a negative low code's borrow from the high one, so packing is only wiring, and
// each DSP is a plain multiply-add. A code is within +-127, so eight low products stay below 2^17 in size.
// After eight, the sum is split into its halves again.
template <>
struct Multiplier<false> {
  using Sum = ap_int<25>;
  static constexpr int VALUES = 64;
  static constexpr int SHIFT = 18;
  static constexpr int CHAIN = 8;
  static_assert(CHAIN * 128 * 127 < 1 << (SHIFT - 1), "the low sum must not run into the high one");
  static_assert(MAX_DIM * 128 * 127 < 1 << (Sum::width - 1), "a whole row's sum must fit");
  static_assert(QUERIES % 2 == 0, "queries go in pairs");

  static ap_int<8> byte(const uint32_t *parts, int i) {
#pragma HLS inline
    return static_cast<int8_t>(parts[i / 4] >> 8 * (i % 4));
  }

  static void multiply(const uint32_t row[WORD_PARTS], const uint32_t codes[QUERY_PARTS], Sum sums[QUERIES]) {
#pragma HLS inline
  pairs:
    for (int q = 0; q < QUERIES; q += 2) {
#pragma HLS unroll
      ap_int<21> low_sum = 0, high_sum = 0;  // of 64 products
    chains:
      for (int first = 0; first < VALUES; first += CHAIN) {
#pragma HLS unroll
        ap_int<2 * SHIFT> both = 0;
      products:
        for (int i = first; i < first + CHAIN; i++) {
#pragma HLS unroll
          const ap_int<27> high = byte(codes, (q + 1) * VALUES + i);
          const ap_uint<SHIFT> low = byte(codes, q * VALUES + i);  // with its sign extended
          const ap_int<27> packed = high << SHIFT | low;
          both += packed * byte(row, i);
        }
        const ap_int<SHIFT> low_half = both;
        const ap_int<SHIFT> high_half = both >> SHIFT;
        low_sum += low_half;
        high_sum += high_half + (low_half < 0);  // a negative low half borrowed one
      }
      sums[q] = low_sum;
      sums[q + 1] = high_sum;
    }
  }

  static Dot narrow(Sum sum) {
#pragma HLS inline
    return sum;
  }
};

// IEEE half-precision rows and int16 queries, with one product in each DSP48E2.
//
// A value is unpacked once, for all queries, to fixed point with 10 fraction bits. That is exact from 1 to
// 65,504, and the host scales each row to the top of that range. Sums are exact.
template <>
struct Multiplier<true> {
  using Sum = ap_int<52>;  // 2^26 for a value, 2^15 for a code, 2^10 for MAX_DIM, and a sign
  static constexpr int VALUES = 32;
  static constexpr int DROPPED = Sum::width - Dot::width;

  static ap_uint<16> pair_of_bytes(const uint32_t *parts, int i) {
#pragma HLS inline
    return static_cast<uint16_t>(parts[i / 2] >> 16 * (i % 2));
  }

  // Rounds toward zero, which takes every subnormal to 0. The host stores no infinity or NaN; they give 0.
  static ap_int<27> unpack(ap_uint<16> bits) {
#pragma HLS inline
    const ap_uint<5> exponent = bits >> 10;
    const ap_uint<26> largest = ap_uint<26>(0x400 | (bits & 0x3ff)) << 15;  // were the exponent 30
    const ap_uint<5> shift = 30 - exponent;
    const ap_int<27> size = largest >> shift;
    return bits[15] ? ap_int<27>(-size) : size;
  }

  static void multiply(const uint32_t row[WORD_PARTS], const uint32_t codes[QUERY_PARTS], Sum sums[QUERIES]) {
#pragma HLS inline
    ap_int<27> values[VALUES];
#pragma HLS array_partition variable=values type=complete
  unpack_values:
    for (int i = 0; i < VALUES; i++) {
#pragma HLS unroll
      values[i] = unpack(pair_of_bytes(row, i));
    }
  each_query:
    for (int q = 0; q < QUERIES; q++) {
#pragma HLS unroll
      ap_int<47> sum = 0;  // of 32 products, so it fits the DSPs' 48-bit cascade
    products:
      for (int i = 0; i < VALUES; i++) {
#pragma HLS unroll
        sum += values[i] * ap_int<16>(pair_of_bytes(codes, q * VALUES + i));
      }
      sums[q] = sum;
    }
  }

  // Rounds up, as the key is an upper bound. |sum| <= 65,504 * 2^35, which leaves room for the 1.
  static Dot narrow(Sum sum) {
#pragma HLS inline
    return (sum >> DROPPED) + 1;
  }
};
