// Plays one job into the Verilated sorter at the lanes' own pace, for runs too long for cocotb.
//
//   player UNITS QUERIES BEATS_A_ROUND CLOCKS_A_ROUND QUEUED_ROUNDS < job > sorted
//
// The job is its settings and then each unit's beats. The lanes read a round every CLOCKS_A_ROUND, into
// FIFOs that hold QUEUED_ROUNDS. Once any is full, every lane halts.
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <string>
#include <vector>

#include "Vsorter.h"

namespace {

constexpr int kBeatWords = 16;
constexpr int kPatience = 100000;  // clocks without a beat on any stream that mean a hang

struct Unit {
  CData &valid, &ready, &last;
  VlWide<kBeatWords>& data;
  size_t sent = 0;
};

std::vector<uint32_t> read_words() {
  std::vector<uint32_t> words;
  uint32_t block[4096];
  while (size_t n = fread(block, sizeof *block, std::size(block), stdin)) words.insert(words.end(), block, block + n);
  return words;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 6) return 2;
  const size_t unit_count = std::stoul(argv[1]);
  const size_t settings = 1 + 3 * std::stoul(argv[2]);
  const size_t round_beats = std::stoul(argv[3]);
  const double round_clocks = std::stod(argv[4]);
  const size_t queued_rounds = std::stoul(argv[5]);
  const std::vector<uint32_t> job = read_words();
  const size_t beats = (job.size() - settings) / kBeatWords / unit_count;

  Vsorter top;
  Unit units[] = {{top.keys0_tvalid, top.keys0_tready, top.keys0_tlast, top.keys0_tdata},
                  {top.keys1_tvalid, top.keys1_tready, top.keys1_tlast, top.keys1_tdata},
                  {top.keys2_tvalid, top.keys2_tready, top.keys2_tlast, top.keys2_tdata}};
  int quiet = 0;
  const auto tick = [&] {
    for (int level : {0, 1}) {
      top.ap_clk = level;
      top.eval();
    }
    if (++quiet > kPatience) VL_FATAL_MT(__FILE__, __LINE__, "", "the sorter hangs");
  };

  for (int n = 0; n < 2; ++n) tick();
  top.ap_rst_n = 1;

  // No output depends on an input within a clock, so a handshake can be read before the edge.
  top.settings_tvalid = 1;
  for (size_t sent = 0; sent < settings; tick()) {
    top.settings_tdata = job[sent];
    top.settings_tlast = sent + 1 == settings;
    sent += top.settings_tready;
  }
  top.settings_tvalid = 0;
  while (!top.keys0_tready) tick();

  top.sorted_tready = 1;
  for (size_t lane_clock = 0;; tick()) {
    const size_t rounds_read = 1 + size_t(lane_clock / round_clocks);
    bool full = false;
    for (size_t n = 0; n < unit_count; ++n) {
      Unit& unit = units[n];
      unit.valid = unit.sent < beats && unit.sent / round_beats < rounds_read;
      if (!unit.valid) continue;
      std::copy_n(&job[settings + (n * beats + unit.sent) * kBeatWords], kBeatWords, unit.data.data());
      unit.last = unit.sent + 1 == beats;
      unit.sent += unit.ready;
      full |= rounds_read - unit.sent / round_beats >= queued_rounds;
      if (unit.ready) quiet = 0;
    }
    lane_clock += !full;

    if (top.sorted_tvalid) {
      fwrite(&top.sorted_tdata, sizeof top.sorted_tdata, 1, stdout);
      if (top.sorted_tlast) return 0;
    }
  }
}
