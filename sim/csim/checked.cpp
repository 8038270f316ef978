// Every kernel's test with bounded streams, for the sanitisers. The arguments are folders of vectors.
#include "kernels.h"
#include "testbench.h"

#define AND_UNIT(unit) &&TEST_UNIT(folder, 0, unit)

int main(int argc, char **argv) {
  bool good = argc > 1;
  const std::string failure = csim::run([&] {
    for (const std::string &folder : std::vector<std::string>(argv + 1, argv + argc)) {
      good &= TEST_FEEDER(folder, 0) EACH_UNIT(AND_UNIT) && TEST_WRITER(folder);
    }
  });
  std::puts(failure.c_str());
  return good && failure.empty() ? 0 : 1;
}
