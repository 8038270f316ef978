// Every kernel's test with bounded streams, for the sanitisers. The arguments are folders of vectors.
#include "kernels.h"
#include "testbench.h"

CALL_FEEDER
CALL_WRITER
EACH_UNIT(CALL_UNIT)

#define TEST_UNIT(unit) good &= testbench::scan(folder, 0, unit, call_unit##unit);

int main(int argc, char **argv) {
  bool good = argc > 1;
  const std::string failure = csim::run([&] {
    for (const std::string &folder : std::vector<std::string>(argv + 1, argv + argc)) {
      good &= testbench::feed(folder, 0, call_feeder);
      EACH_UNIT(TEST_UNIT)
      good &= testbench::write(folder, call_writer);
    }
  });
  std::puts(failure.c_str());
  return good && failure.empty() ? 0 : 1;
}
