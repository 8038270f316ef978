// Fletcher's checksum of all that a kernel reads from HBM. The host knows what it stored, so it can tell
// whether the pass saw just that. docs/faults.md says what this catches.
#pragma once

#include "config.h"

// Modulo 2^32 - 1, so that a high bit weighs as much as a low one. The result is never 0 unless both are.
inline uint32_t add_around(uint32_t a, uint32_t b) {
#pragma HLS inline
  const ap_uint<33> sum = uint64_t(a) + b;
  return sum.to_uint() + sum[32];
}

// Modulo 2^32 - 1, two parts must count the same. Without a salt they would be zeros and ones, and a mask
// that had been wiped would pass for one with every row live.
constexpr uint32_t SALT = 0x9E3779B9;

// The first sum sees what was read, and the second where.
struct Checksum {
  uint32_t sum = 1, sum_of_sums = 1;

  void add(uint32_t part) {
#pragma HLS inline
    sum = add_around(sum, part ^ SALT);
    sum_of_sums = add_around(sum_of_sums, sum);
  }

  uint64_t value() const {
#pragma HLS inline
    return uint64_t(sum_of_sums) << 32 | sum;
  }
};

// A word as one part, in three LUTs a bit. Part i is rotated by i, which is only wiring. Without that, a bad
// data line would hit the same bit of several parts and cancel itself.
inline uint32_t fold(const Word &word) {
#pragma HLS inline
  uint32_t folded = 0;
fold_parts:
  for (int i = 0; i < WORD_PARTS; i++) {
#pragma HLS unroll
    const uint32_t part = part_of(word, i);
    folded ^= part << i | part >> (32 - i) % 32;
  }
  return folded;
}
