// The key: S * dot + C in fixed point, never below its exact value. docs/kernels.md has the proof.
//
// It is the sum of five products, each of a row's term and a query's factor. The factors are in units of
// the key, which the host picks for each query. Both have exponents, since rows may be of any size.
#pragma once

#include "config.h"

constexpr int32_t KEY_MAX = INT32_MAX;  // stands for infinity: the row always survives
constexpr int32_t KEY_MIN = INT32_MIN;

// mantissa * 2^exponent. The mantissa is below 2^24 * 2^26 in size.
struct Product {
  ap_int<51> mantissa;
  Exponent exponent;
};

// Exact. `fraction` has 23 bits for a float32 and 7 for a bfloat16. The host folds IEEE's exponent bias
// into the factor.
template <int BITS>
Product multiply(bool negative, ap_uint<8> exponent, ap_uint<BITS> fraction, Factor factor) {
#pragma HLS inline
  const bool normal = exponent != 0;
  const ap_int<BITS + 2> size = fraction | (normal ? 1 << BITS : 0);
  const ap_int<BITS + 2> term = negative ? ap_int<BITS + 2>(-size) : size;
  const ap_int<51> mantissa = term * factor.mantissa;
  Product product;
  product.mantissa = mantissa << (23 - BITS);
  product.exponent = factor.exponent + (normal ? exponent : ap_uint<8>(1));
  return product;
}

inline Product times_float32(uint32_t bits, Factor factor) {
#pragma HLS inline
  return multiply<23>(bits >> 31, bits >> 23, bits, factor);
}

// The error and the radius are never negative.
inline Product times_bfloat16(uint16_t bits, Factor factor) {
#pragma HLS inline
  return multiply<7>(false, bits >> 7, bits, factor);
}

inline Key key_of(const Terms &terms, Dot dot, const Factor factors[TERMS]) {
#pragma HLS inline
  const uint16_t error = terms.bounds, radius = terms.bounds >> 16;
  const Product products[TERMS] = {
      times_float32(terms.scale, Factor{dot, factors[0].exponent}),  // S * dot; the rest is C
      times_float32(terms.offset, factors[1]),
      times_float32(terms.square, factors[2]),
      times_bfloat16(error, factors[3]),
      times_bfloat16(radius, factors[4]),
  };
#pragma HLS array_partition variable=products type=complete

  // The sum is in units of 2^top keys. top is 0 unless the row is far larger than the query's neighbours.
  Exponent top = 0;
find_top:
  for (int i = 0; i < TERMS; i++) {
#pragma HLS unroll
    if (products[i].exponent > top) top = products[i].exponent;
  }

  ap_int<54> sum = TERMS;  // each shift rounds down by less than 1
align:
  for (int i = 0; i < TERMS; i++) {
#pragma HLS unroll
    const ap_uint<12> gap = top - products[i].exponent;
    const ap_uint<6> shift = gap < 50 ? ap_uint<6>(gap) : ap_uint<6>(50);  // by 50, only the sign is left
    sum += products[i].mantissa >> shift;
  }

  // Every way out rounds up: a sum that is not positive only falls when multiplied by 2^top.
  const bool unbounded = (error >> 7 & 0xff) == 0xff;
  if (unbounded || sum > KEY_MAX || (top > 0 && sum > 0)) return KEY_MAX;
  return sum < KEY_MIN ? Key(KEY_MIN) : Key(sum);
}
