// Stands in for Vitis's header: an AXI-Stream beat without the USER, ID and DEST signals.
#pragma once

#include <ap_int.h>

template <int BITS, int USER, int ID, int DEST>
struct ap_axiu {
  static_assert(USER == 0 && ID == 0 && DEST == 0, "streams between kernels have no side channels");
  ap_uint<BITS> data;
  ap_uint<BITS / 8> keep, strb;
  ap_uint<1> last;
};
