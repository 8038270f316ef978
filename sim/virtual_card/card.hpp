// One virtual card: its HBM, its compute units, and the simulated logic that an xclbin loads.
#pragma once

#include <ert.h>
#include <xclbin.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

// What a test may break. machine.py lists the same names in the same order.
enum class Fault : uint64_t { none, hang, failed_run, corrupt_results, corrupt_rows, full_bank, failed_dma };

// A file that every process on the machine maps. machine.py has the same fields.
struct Panel {
    std::atomic<Fault> fault;
    std::atomic<uint64_t> hung, allocations, passes, pass_ns, memory_ns;
    std::atomic<uint64_t> syncs[2], bytes[2];  // to the device, and from it
};

using Clock = std::chrono::steady_clock;

// Adds its own lifetime to a counter, in nanoseconds.
struct Stopwatch {
    std::atomic<uint64_t>& total;
    Clock::time_point start = Clock::now();
    ~Stopwatch() { total += std::chrono::nanoseconds(Clock::now() - start).count(); }
};

// Part of one HBM bank. Only a sync moves bytes between it and the host. A bank is a file, so that what it
// holds outlives a process, as on a card.
struct Region {
    uint64_t address, size;
    uint8_t* bytes;
    ~Region();
};

// One start of one compute unit. The pointer keeps the host's packet mapped.
using Command = std::shared_ptr<ert_start_kernel_cmd>;

// Methods that return int return 0 or an errno, as the kernel driver would.
class Card {
public:
    explicit Card(std::string folder);

    int program(const axlf* xclbin);
    int unit_index(const std::string& name);
    std::shared_ptr<Region> allocate(unsigned bank, uint64_t size);
    int submit(Command command, int event_fd);
    void abort(int event_fd);  // drop the commands of a client that is leaving

    // Take the named lock, across processes. Returns a descriptor whose closing releases it, or -1.
    int lock(const std::string& name, bool exclusive) const;

    Panel& panel;

private:
    struct Start {
        Command command;
        int event_fd;
    };
    struct Unit {
        std::string name;
        std::vector<unsigned> banks;  // to which each memory argument is wired
        std::deque<Start> queue;
    };
    struct Bank {
        uint64_t base, size;
        std::map<uint64_t, std::weak_ptr<Region>> regions;  // by address
    };

    int load_logic(const std::string& library);
    void publish(const std::string& name, const std::string& content) const;
    std::vector<std::shared_ptr<Region>> arguments();
    bool run(const std::vector<std::shared_ptr<Region>>& regions);
    bool all_started() const;
    void serve();

    const std::string folder_;  // the card's folder in sysfs
    std::mutex mutex_, logic_mutex_;
    std::condition_variable changed_;
    std::string uuid_;
    std::vector<Unit> units_;
    std::vector<Bank> banks_;
    bool running_ = false;
    Clock::time_point busy_since_;  // when the next pass could begin
    void* logic_ = nullptr;
    const char* (*pass_)(void*, const void*, const void* const*, void*) = nullptr;
    void (*close_)(void*) = nullptr;
};
