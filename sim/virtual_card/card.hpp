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

#include "region.hpp"

// What a test may break. machine.py lists the same names in the same order.
enum class Fault : uint64_t {
    none, hang, failed_run, corrupt_results, corrupt_rows, full_bank, failed_dma, failed_reset
};

constexpr size_t MAX_UNITS = 5;  // the feeder, three scan units and the writer

// What the card and the kernel driver remember between processes, in a file that they all map.
// machine.py has the same fields.
struct Panel {
    std::atomic<Fault> fault;
    std::atomic<uint64_t> hanging;    // a pass is being held by Fault::hang
    std::atomic<uint64_t> bad_state;  // the driver refuses loads and starts
    std::atomic<uint64_t> dead_job;   // the sorter and the links hold a job that no writer will take
    std::atomic<uint64_t> programmings, allocations, passes, pass_ns, memory_ns;
    std::atomic<uint64_t> syncs[2], bytes[2];  // to the device, and from it
    std::atomic<uint64_t> node_bytes;          // of the device node, handed out so far
    std::atomic<uint64_t> unfinished[MAX_UNITS];  // each unit's starts
};

using Clock = std::chrono::steady_clock;

// Adds its own lifetime to a counter, in nanoseconds.
struct Stopwatch {
    std::atomic<uint64_t>& total;
    Clock::time_point start = Clock::now();
    ~Stopwatch() { total += std::chrono::nanoseconds(Clock::now() - start).count(); }
};

// One start of one compute unit. The pointer keeps the host's packet mapped.
using Command = std::shared_ptr<ert_start_kernel_cmd>;

// Methods that return int return 0 or an errno, as the kernel driver would.
class Card {
public:
    explicit Card(std::string folder);

    int open_node() const;  // returns a descriptor
    int program(const axlf* xclbin, bool force);
    int unit_index(const std::string& name);
    std::shared_ptr<Region> allocate(unsigned bank, uint64_t size);
    int submit(Command command, int event_fd);
    void abort(int event_fd);  // drop the commands of a client that is leaving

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

    bool has_contexts() const;
    bool has_buffers() const;
    void bury_dead_client();
    int load(const axlf* xclbin);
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
    bool resettable_ = false;  // the kernels have a software reset
    bool running_ = false;
    std::vector<uint8_t> late_results_;  // see Panel::dead_job
    Clock::time_point busy_since_;  // when the next pass could begin
    void* logic_ = nullptr;
    const char* (*pass_)(void*, const void*, const void* const*, void*) = nullptr;
    void (*close_)(void*) = nullptr;
};
