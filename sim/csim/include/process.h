// Processes that take turns on one thread. Runs are repeatable, and a deadlock is known the moment it
// happens: no process can go on, and some have not ended.
#pragma once

#include <functional>
#include <memory>
#include <string>

namespace csim {

// Runs `body` beside its creator. The destructor waits for it to end.
class Process {
 public:
  Process(const char *name, std::function<void()> body);
  ~Process();

  struct State;

 private:
  std::shared_ptr<State> state_;
};

// Lets the others run until `ready` holds. `action` says what for, in the report of a deadlock.
void wait(const char *action, std::function<bool()> ready);

// Notes a failure. The first one is kept.
void fail(const std::string &message);

// Runs `body` and all that it starts. Returns what went wrong, or nothing.
std::string run(std::function<void()> body);

}  // namespace csim
