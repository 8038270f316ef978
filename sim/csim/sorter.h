// The Verilated sorter as one more process, between the same links as on a card.
#pragma once

#include <Vsorter.h>

#include "config.h"

class Sorter {
 public:
  Sorter() {
    rtl_.ap_rst_n = 0;
    for (int i = 0; i < 4; i++) {
      settle();
      rise();
    }
    rtl_.ap_rst_n = 1;
  }
  ~Sorter() { rtl_.final(); }

  // Clocks the sorter until it has sent a whole result. `keys` has three links, whatever UNITS is.
  void run_job(Link<32> &settings, Link<512> keys[3], Link<64> &sorted) {
    for (int quiet = 0; quiet < PATIENCE;) {
      offer(settings, rtl_.settings_tdata, rtl_.settings_tvalid, rtl_.settings_tlast);
      offer(keys[0], rtl_.keys0_tdata, rtl_.keys0_tvalid, rtl_.keys0_tlast);
      offer(keys[1], rtl_.keys1_tdata, rtl_.keys1_tvalid, rtl_.keys1_tlast);
      offer(keys[2], rtl_.keys2_tdata, rtl_.keys2_tvalid, rtl_.keys2_tlast);
      rtl_.sorted_tready = !sorted.full();
      settle();

      const bool sent = rtl_.sorted_tvalid && rtl_.sorted_tready, ended = sent && rtl_.sorted_tlast;
      if (sent) send<64>(sorted, static_cast<uint64_t>(rtl_.sorted_tdata), ended);
      const bool moved = sent | take(settings, rtl_.settings_tready) | take(keys[0], rtl_.keys0_tready) |
                         take(keys[1], rtl_.keys1_tready) | take(keys[2], rtl_.keys2_tready);
      rise();
      if (ended) return;
      quiet = moved ? 0 : quiet + 1;
      if (!moved) csim::wait("take its turn", [] { return true; });
    }
    csim::wait("move a beat", [] { return false; });
  }

 private:
  // Turns without a beat before the sorter counts as stuck. Loading the longest queries takes under 2,000.
  static constexpr int PATIENCE = 20000;

  static void copy(IData &port, const ap_uint<32> &data) { port = data; }
  static void copy(VlWide<16> &port, const ap_uint<512> &data) {
    for (int i = 0; i < 16; i++) port[i] = part_of(data, i);
  }

  template <int BITS, typename Data>
  static void offer(Link<BITS> &link, Data &data, CData &valid, CData &last) {
    valid = !link.empty();
    if (!valid) return;
    copy(data, link.front().data);
    last = link.front().last;
  }

  template <int BITS>
  static bool take(Link<BITS> &link, bool ready) {
    if (!ready || link.empty()) return false;
    link.read();
    return true;
  }

  void settle() {
    rtl_.ap_clk = 0;
    rtl_.eval();
  }

  void rise() {
    rtl_.ap_clk = 1;
    rtl_.eval();
  }

  VerilatedContext context_;
  Vsorter rtl_{&context_};
};
