#include "process.h"

#include <ucontext.h>

#include <stdexcept>
#include <vector>

namespace csim {

struct Process::State {
  static constexpr size_t STACK_BYTES = 120 << 10;  // under malloc's threshold for a fresh mapping

  const char *name;
  std::function<void()> body;
  const char *action = "start";
  std::function<bool()> ready = [] { return true; };
  bool ended = false;
  std::unique_ptr<char[]> stack{new char[STACK_BYTES]};
  ucontext_t context;
};

namespace {

struct Scheduler {
  std::vector<std::shared_ptr<Process::State>> processes;
  Process::State *running = nullptr;
  ucontext_t context;
  std::string failure;
};

thread_local Scheduler *scheduler;

void enter() {
  scheduler->running->body();
  scheduler->running->ended = true;
}

std::shared_ptr<Process::State> start(const char *name, std::function<void()> body) {
  auto state = std::make_shared<Process::State>();
  state->name = name;
  state->body = std::move(body);
  getcontext(&state->context);
  state->context.uc_stack = {state->stack.get(), 0, Process::State::STACK_BYTES};
  state->context.uc_link = &scheduler->context;
  makecontext(&state->context, enter, 0);
  scheduler->processes.push_back(state);
  return state;
}

// Gives a turn to each process that can go on, and says whether any could.
bool take_turns() {
  bool moved = false;
  for (size_t i = 0; i < scheduler->processes.size(); i++) {  // a turn may add processes
    Process::State *process = scheduler->processes[i].get();
    if (process->ended || !process->ready()) continue;
    scheduler->running = process;
    swapcontext(&scheduler->context, &process->context);
    moved = true;
  }
  return moved;
}

}  // namespace

Process::Process(const char *name, std::function<void()> body) : state_(start(name, std::move(body))) {}

Process::~Process() {
  wait("end", [this] { return state_->ended; });
}

void wait(const char *action, std::function<bool()> ready) {
  if (!scheduler) throw std::logic_error(std::string("a stage running alone would wait to ") + action);
  Process::State *process = scheduler->running;
  process->action = action;
  process->ready = std::move(ready);
  swapcontext(&process->context, &scheduler->context);
}

void fail(const std::string &message) {
  if (!scheduler) throw std::logic_error(message);
  if (scheduler->failure.empty()) scheduler->failure = message;
}

std::string run(std::function<void()> body) {
  Scheduler own;
  scheduler = &own;
  start("the test", std::move(body));
  while (take_turns()) {
  }
  std::string stuck;
  for (const auto &process : own.processes) {
    if (!process->ended) stuck += std::string("\n  ") + process->name + " waits to " + process->action;
  }
  if (!stuck.empty()) fail("deadlock:" + stuck);
  scheduler = nullptr;
  return own.failure;
}

}  // namespace csim
