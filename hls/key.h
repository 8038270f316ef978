// The key: the standard's S * dot + C in fixed point, never below its exact value. docs/kernels.md has the
// proof. It is one cascade of four DSP48E2, a fixed slice of their sum, and a clamp.
#pragma once

#include "config.h"

// A row's share of S and C. The host picks their units, the same for every row of a gallery.
struct Terms {
  Term scale;   // S: what one step of the row's codes is worth
  Term square;  // its squared radius
  Term tail;    // the norm of what its axes leave out
  Term error;   // what rounding to codes may have cost
  bool stray;   // the row does not fit those units, so its other terms mean nothing
};

// Four halves of 16 bits. An error is small, so its top bit is free to mark a stray.
inline Terms unpack_terms(uint32_t low, uint32_t high) {
#pragma HLS inline
  Terms terms;
  terms.scale = low & 0xffff;
  terms.square = low >> 16;
  terms.tail = high & 0xffff;
  terms.error = high >> 16 & 0x7fff;
  terms.stray = high >> 31;
  return terms;
}

// A query's share of C: what each of a row's terms is multiplied by.
struct Factors {
  Factor square;
  Factor tail;
  Factor error;
  Key stray_key;  // KEY_MAX, unless the query is known to be far from every stray
};

inline Key key_of(const Terms &terms, Dot dot, const Factors &factors) {
#pragma HLS inline
  static_assert(Term::width + Factor::width + 2 <= 48, "four products fit the DSPs' cascade");
  ap_int<48> sum = (1 << KEY_SHIFT) - 1;  // on the first DSP's C port, so that the slice rounds up
  sum += factors.square * terms.square;
  sum += factors.tail * terms.tail;
  sum += factors.error * terms.error;
  sum += dot * terms.scale;
  const ap_int<48 - KEY_SHIFT> key = sum >> KEY_SHIFT;

  // Both clamps round up too, since KEY_MAX stands for infinity.
  if (terms.stray) return factors.stray_key;
  if (key > KEY_MAX) return KEY_MAX;
  if (key < KEY_MIN) return KEY_MIN;
  return key;
}
