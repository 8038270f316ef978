// Vitis's testbench for one kernel: -DTEST_FEED, -DTEST_SCAN -DUNIT=n or -DTEST_WRITE.
// Its argument is the folder that sim/csim/vectors.py writes.
#include "testbench.h"

#if defined(TEST_FEED)
#define JOB_TYPE(n) , Link<32> &
extern "C" void facesieve_feed(const uint32_t *, Link<32> &, Link<64> &EACH_UNIT(JOB_TYPE));
CALL_FEEDER
#define TEST(folder) testbench::feed(folder, COSIM_JOB_PARTS, call_feeder)

#elif defined(TEST_SCAN)
#define BANK_TYPE(n) const Word *,
extern "C" void OF_UNIT(facesieve_scan, UNIT)(OF_UNIT(EACH_LANE_, UNIT)(BANK_TYPE) Link<32> &, Link<512> &,
                                              Link<64> &);
CALL_UNIT(UNIT)
#define TEST(folder) testbench::scan(folder, COSIM_BANK_WORDS, UNIT, OF_UNIT(call_unit, UNIT))

#elif defined(TEST_WRITE)
#define SUMS_TYPE(n) , Link<64> &
extern "C" void facesieve_write(uint64_t *, Link<64> &, Link<64> &EACH_UNIT(SUMS_TYPE));
CALL_WRITER
#define TEST(folder) testbench::write(folder, call_writer)
#endif

int main(int argc, char **argv) {
  if (argc != 2) return std::puts("usage: testbench VECTORS"), 2;
  // The second run shows any state that the first left behind.
  for (int run = 0; run < 2; run++) {
    if (!TEST(argv[1])) return 1;
  }
  std::puts("matches the golden model");
}
