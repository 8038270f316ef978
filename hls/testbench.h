// Each kernel by itself, against the golden model's files. sim/csim/vectors.py writes them.
// A test prints the first beat that differs, and returns whether none did.
#pragma once

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include "config.h"

namespace testbench {

// A file of little-endian values of BITS bits.
template <int BITS>
std::vector<ap_uint<BITS>> load(const std::string &folder, const std::string &name) {
  std::ifstream file(folder + "/" + name + ".bin", std::ios::binary);
  if (!file) {
    std::printf("cannot read %s/%s.bin\n", folder.c_str(), name.c_str());
    std::exit(2);
  }
  std::vector<ap_uint<BITS>> values;
  for (uint32_t parts[BITS / 32]; file.read(reinterpret_cast<char *>(parts), sizeof parts);) {
    ap_uint<BITS> value = 0;
    for (int i = 0; i < BITS / 32; i++) value.range(32 * i + 31, 32 * i) = parts[i];
    values.push_back(value);
  }
  return values;
}

template <int BITS>
void fill(Link<BITS> &link, const std::vector<ap_uint<BITS>> &values) {
  for (size_t i = 0; i < values.size(); i++) send<BITS>(link, values[i], i + 1 == values.size());
}

inline bool differs(const char *name, size_t beat) {
  std::printf("%s differs from the golden model at beat %zu\n", name, beat);
  return false;
}

template <int BITS>
bool matches(const char *name, Link<BITS> &link, const std::vector<ap_uint<BITS>> &expected) {
  for (size_t i = 0; i < expected.size(); i++) {
    if (link.empty()) return differs(name, i);
    const Beat<BITS> beat = link.read();
    if (beat.data != expected[i] || beat.last != (i + 1 == expected.size())) return differs(name, i);
  }
  return link.empty() || differs(name, expected.size());
}

// Some of the results' words. The job's checksum is the one at SORTED_BEATS.
inline std::vector<ap_uint<64>> results(const std::string &folder, int first, int count) {
  const auto words = load<64>(folder, "results");
  return {words.begin() + first, words.begin() + first + count};
}

inline std::vector<ap_uint<64>> sums_of(const std::string &folder, int unit) {
  return load<64>(folder, "lane_sums" + std::to_string(unit));
}

// Co-simulation copies as much of each buffer as its pragma's depth says, so `least` pads buffers to that.

template <typename Kernel>
bool feed(const std::string &folder, size_t least, Kernel kernel) {
  const auto parts = load<32>(folder, "job");
  std::vector<uint32_t> job(parts.begin(), parts.end());
  job.resize(std::max(job.size(), least));
  Link<32> settings, jobs[UNITS];
  Link<64> job_sum;
  kernel(job.data(), settings, job_sum, jobs);
  bool good = matches<32>("settings", settings, load<32>(folder, "settings"));
  for (auto &link : jobs) good &= matches<32>("a unit's job", link, load<32>(folder, "unit_job"));
  return good && matches<64>("the job's checksum", job_sum, results(folder, SORTED_BEATS, 1));
}

template <typename Kernel>
bool scan(const std::string &folder, size_t least, int unit, Kernel kernel) {
  std::vector<std::vector<Word>> banks;
  for (int lane = 0; lane < UNIT_LANES[unit]; lane++) {
    banks.push_back(load<512>(folder, "bank" + std::to_string(UNIT_FIRST_LANE[unit] + lane)));
    banks.back().resize(std::max(banks.back().size(), least), 0);
    banks.back().shrink_to_fit();  // so that a sanitiser sees a read past the end
  }
  Link<32> job;
  Link<512> keys;
  Link<64> lane_sums;
  fill<32>(job, load<32>(folder, "unit_job"));
  kernel(banks.data(), job, keys, lane_sums);
  return job.empty() && matches<512>("keys", keys, load<512>(folder, "keys" + std::to_string(unit))) &&
         matches<64>("a lane's checksum", lane_sums, sums_of(folder, unit));
}

template <typename Kernel>
bool write(const std::string &folder, Kernel kernel) {
  const auto expected = load<64>(folder, "results");
  Link<64> sorted, job_sum, lane_sums[UNITS];
  fill<64>(sorted, results(folder, 0, SORTED_BEATS));
  fill<64>(job_sum, results(folder, SORTED_BEATS, 1));
  for (int unit = 0; unit < UNITS; unit++) fill<64>(lane_sums[unit], sums_of(folder, unit));
  std::vector<uint64_t> written(RESULT_WORDS);
  kernel(written.data(), sorted, job_sum, lane_sums);
  for (int i = 0; i < RESULT_WORDS; i++) {
    if (written[i] != expected[i].to_uint64()) return differs("results", i);
  }
  return sorted.empty();
}

}  // namespace testbench

#define TEST_JOB_LINK(n) , jobs[n]
#define TEST_SUMS_LINK(n) , lane_sums[n]
#define TEST_BANK(n) banks[n].data(),

// These define the callers that the tests take. They are plain functions and not lambdas, because
// co-simulation pastes its own declarations in front of the function that calls the kernel.
#define CALL_FEEDER                                                                                      \
  static void call_feeder(const uint32_t *job, Link<32> &settings, Link<64> &job_sum, Link<32> jobs[]) { \
    facesieve_feed(job, settings, job_sum EACH_UNIT(TEST_JOB_LINK));                                     \
  }
#define CALL_UNIT(unit)                                                                           \
  static void OF_UNIT(call_unit, unit)(std::vector<Word> banks[], Link<32> &job, Link<512> &keys, \
                                       Link<64> &lane_sums) {                                     \
    OF_UNIT(facesieve_scan, unit)(OF_UNIT(EACH_LANE_, unit)(TEST_BANK) job, keys, lane_sums);     \
  }
#define CALL_WRITER                                                                                       \
  static void call_writer(uint64_t *results, Link<64> &sorted, Link<64> &job_sum, Link<64> lane_sums[]) { \
    facesieve_write(results, sorted, job_sum EACH_UNIT(TEST_SUMS_LINK));                                  \
  }
