// The little of ap_int that the kernels use, on the machine's own integers.
//
// AMD's header sends every operation through volatile memory, which makes a pass over a full HBM bank
// take half a minute. So the simulated card is compiled with this one, and the testbench with AMD's.
// The tests hold both to the golden model, bit for bit.
#pragma once

#include <cstdint>

// Expressions are worked in 64 bits, and a value is cut to its width when it is read from a variable.
template <int BITS, bool SIGNED>
class Integer {
 public:
  static constexpr int width = BITS;

  Integer() = default;
  Integer(int64_t value) : bits_(value) {}
  template <int OTHER_BITS, bool OTHER_SIGNED>
  Integer(Integer<OTHER_BITS, OTHER_SIGNED> other) : bits_(static_cast<int64_t>(other)) {}

  operator int64_t() const {
    const uint64_t top = bits_ << (64 - BITS);
    return SIGNED ? static_cast<int64_t>(top) >> (64 - BITS) : top >> (64 - BITS);
  }
  uint32_t to_uint() const { return *this; }
  bool operator[](int bit) const { return bits_ >> bit & 1; }

  void operator++(int) { bits_++; }
  void operator+=(int64_t other) { bits_ += other; }
  void operator-=(int64_t other) { bits_ -= other; }
  void operator|=(int64_t other) { bits_ |= other; }
  void operator>>=(int shift) { bits_ = *this >> shift; }

 private:
  uint64_t bits_;
};

// A word of HBM, or a beat of keys. A range has at most 32 bits, and lies within one 32-bit part.
template <>
class Integer<512, false> {
  struct Range {
    uint32_t &part;
    int low, bits;
    void operator=(int64_t value) {
      const uint32_t mask = UINT32_MAX >> (32 - bits) << low;
      part = (part & ~mask) | (static_cast<uint32_t>(value) << low & mask);
    }
  };

 public:
  Integer(int64_t value = 0) : parts_{static_cast<uint32_t>(value)} {}
  Range range(int high, int low) { return {parts_[low / 32], low % 32, high - low + 1}; }
  uint32_t range(int high, int low) const {
    return parts_[low / 32] >> low % 32 & UINT32_MAX >> (31 - high + low);
  }

 private:
  uint32_t parts_[16];
};

template <int BITS>
using ap_int = Integer<BITS, true>;
template <int BITS>
using ap_uint = Integer<BITS, false>;
