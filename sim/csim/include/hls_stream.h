// Stands in for Vitis's header. Its streams are unbounded and its stages run one after another, so it
// cannot show a deadlock. Here a stream holds no more than it is declared to, and the stages run together.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>

#include "process.h"

// A process's destructor waits for it, so a dataflow region ends when all its stages have.
// ONE_STAGE_AT_A_TIME does as Vitis does, since its co-simulation needs the kernels to work that way too.
#ifndef ONE_STAGE_AT_A_TIME
#define STAGE(...) STAGE_AT(__COUNTER__, __VA_ARGS__)
#define STAGE_AT(n, ...) STAGE_NAMED(n, __VA_ARGS__)
#define STAGE_NAMED(n, ...) csim::Process stage_##n(#__VA_ARGS__, [&] { __VA_ARGS__; })
constexpr bool BOUNDED = true;
#else
constexpr bool BOUNDED = false;
#endif

namespace hls {

// With no declared depth it is a kernel's port, which is unbounded until whoever links it calls `limit`.
template <typename T, int DECLARED_DEPTH = 0>
class stream {
 public:
  explicit stream(const char * = nullptr) {}
  stream(const stream &) = delete;
  ~stream() {
    if (DECLARED_DEPTH && !empty()) csim::fail("a FIFO still held data when its kernel ended");
  }

  bool empty() const { return items_.empty(); }
  bool full() const { return items_.size() >= depth_; }

  T read() {
    if (empty()) csim::wait("read", [this] { return !empty(); });
    T item = items_.front();
    items_.pop_front();
    return item;
  }

  void write(const T &item) {
    if (full()) csim::wait("write", [this] { return !full(); });
    items_.push_back(item);
  }

  // These two are for the simulator alone.
  void limit(size_t depth) { depth_ = depth; }
  const T &front() const { return items_.front(); }

 private:
  std::deque<T> items_;
  size_t depth_ = DECLARED_DEPTH && BOUNDED ? DECLARED_DEPTH : SIZE_MAX;
};

}  // namespace hls
