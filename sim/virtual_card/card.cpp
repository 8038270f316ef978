#include "card.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <sstream>
#include <thread>
#include <utility>

namespace {

// Where a job, as hls/config.h lays it out, says how much of it the feeder reads, and how much each lane does.
constexpr int LENGTH_PART = 0, LANE_WORDS_PART = 4;

// Vitis HLS puts pointer argument n in the two registers at 0x10 + 12 n bytes.
uint64_t pointer_argument(const ert_start_kernel_cmd& command, size_t n) {
    uint64_t address;
    std::memcpy(&address, &command.cu_mask + 1 + command.extra_cu_masks + 4 + 3 * n, sizeof address);
    return address;
}

std::string section(const axlf* xclbin, axlf_section_kind kind) {
    const axlf_section_header* header = xclbin::get_axlf_section(xclbin, kind);
    if (!header) return {};
    return {reinterpret_cast<const char*>(xclbin) + header->m_sectionOffset, header->m_sectionSize};
}

}  // namespace

Card::Card(std::string folder)
    : panel(*static_cast<Panel*>(map_file(folder + "/panel", 0, sizeof(Panel)))), folder_(std::move(folder)) {
    std::thread(&Card::serve, this).detach();
}

int Card::open_node() const {
    const std::string name = folder_.substr(folder_.rfind('/'));
    return open((folder_ + name).c_str(), O_RDWR | O_CLOEXEC);
}

// In any process. See Client::open_context.
bool Card::has_contexts() const {
    struct flock any{F_WRLCK, SEEK_SET, 0, 0, 0};
    int fd = open_node();
    fcntl(fd, F_OFD_GETLK, &any);
    close(fd);
    return any.l_type != F_UNLCK;
}

// In this process. The real driver would count those of others too.
bool Card::has_buffers() const {
    for (const Bank& bank : banks_)
        for (const auto& [address, region] : bank.regions)
            if (!region.expired()) return true;
    return false;
}

// What kds_del_cu_context in XRT's kds_core.c does when a client leaves with commands outstanding. It waits for
// them, and resets a kernel that is still blocked. If it cannot, it refuses all work until the card is reset.
// Here no code runs when a process is killed, so the next load does it.
void Card::bury_dead_client() {
    std::vector<uint64_t> starts;
    for (size_t n = 0; n < units_.size(); n++) starts.push_back(panel.unfinished[n].exchange(0));
    const auto [fewest, most] = std::minmax_element(starts.begin(), starts.end());
    if (*most == 0) return;
    if (panel.fault == Fault::hang) panel.bad_state = true;
    if (*fewest == *most) return;  // whole passes run to their end

    // A pass that lacks only its writer ends in the sorter, which keeps the results. Any other blocks the feeder.
    // Neither reset reaches the sorter or the links.
    panel.dead_job = true;
    const bool only_the_writer_is_missing = fewest == starts.end() - 1;
    const bool can_reset = resettable_ && panel.fault != Fault::failed_reset;
    if (!only_the_writer_is_missing && !can_reset) panel.bad_state = true;
}

// Another process may be reading the file, so it changes in one step.
void Card::publish(const std::string& name, const std::string& content) const {
    std::string draft = folder_ + "/draft." + std::to_string(getpid());
    std::ofstream(draft, std::ios::binary) << content;
    rename(draft.c_str(), (folder_ + "/" + name).c_str());
}

// As xocl_read_axlf_helper in XRT's xocl_ioctl.c: the bitstream that is on the card is not loaded again
// unless that is forced, and an open context or a buffer pins it.
int Card::program(const axlf* xclbin, bool force) {
    char uuid[37];
    uuid_unparse(xclbin->m_header.uuid, uuid);
    std::string shell, loaded;
    std::ifstream(folder_ + "/rom.u.0/VBNV") >> shell;
    std::ifstream(folder_ + "/xclbinuuid") >> loaded;
    if (shell != reinterpret_cast<const char*>(xclbin->m_header.m_platformVBNV)) return EOPNOTSUPP;

    std::scoped_lock guard(mutex_, logic_mutex_);
    const bool reprogram = force || loaded != uuid;
    const bool in_use = has_contexts();
    if (reprogram && in_use) return EBUSY;
    if (reprogram && has_buffers()) return EPERM;
    if (uuid_ != uuid) {
        if (int error = load(xclbin)) return error;
        uuid_ = uuid;
    }
    if (!in_use) bury_dead_client();
    if (panel.bad_state) return EDEADLK;
    if (reprogram) {
        panel.dead_job = false;
        panel.programmings++;
    }

    const std::string topology = section(xclbin, MEM_TOPOLOGY), layout = section(xclbin, IP_LAYOUT);
    const ip_data* ip = reinterpret_cast<const ip_layout*>(layout.data())->m_ip_data;
    std::ostringstream status;  // slot, index, name, address, state and use count
    for (size_t n = 0; n < units_.size(); n++)
        status << "0," << n << ',' << units_[n].name << ",0x" << std::hex << ip[n].m_base_address << ",0x4,0\n";
    publish("kds_custat_raw", status.str());
    publish("icap.u.0/mem_topology", topology);
    publish("icap.u.0/group_topology", topology);
    publish("icap.u.0/ip_layout", layout);
    publish("xclbinuuid", uuid_ + "\n");
    return 0;
}

// Give this process the xclbin's logic, banks and units.
int Card::load(const axlf* xclbin) {
    if (int error = load_logic(section(xclbin, BITSTREAM))) return error;
    const std::string topology = section(xclbin, MEM_TOPOLOGY), layout = section(xclbin, IP_LAYOUT),
                      wiring = section(xclbin, CONNECTIVITY);
    const auto& memories = *reinterpret_cast<const mem_topology*>(topology.data());
    const auto& ips = *reinterpret_cast<const ip_layout*>(layout.data());
    const auto& wires = *reinterpret_cast<const connectivity*>(wiring.data());
    resettable_ = section(xclbin, EMBEDDED_METADATA).find("swReset=\"true\"") != std::string::npos;
    banks_.clear();
    units_.clear();
    for (auto* m = memories.m_mem_data; m < memories.m_mem_data + memories.m_count; m++)
        if (m->m_type == MEM_HBM) banks_.push_back({m->m_base_address, m->m_used ? m->m_size << 10 : 0, {}});
    for (auto* ip = ips.m_ip_data; ip < ips.m_ip_data + ips.m_count; ip++)
        if (ip->m_base_address != UINT64_MAX)  // a free-running kernel has no registers
            units_.push_back({reinterpret_cast<const char*>(ip->m_name), {}, {}});
    for (auto* wire = wires.m_connection; wire < wires.m_connection + wires.m_count; wire++)
        if (size_t(wire->mem_data_index) < banks_.size())
            units_[wire->m_ip_layout_index].banks.push_back(wire->mem_data_index);
    return 0;
}

// A virtual xclbin's bitstream is a libcard.so: the HLS source and the Verilated sorter.
int Card::load_logic(const std::string& library) {
    int fd = memfd_create("bitstream", MFD_CLOEXEC);  // stays open, so that the path stays unique
    std::string path = "/proc/self/fd/" + std::to_string(fd);
    std::ofstream(path, std::ios::binary) << library;
    void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (!handle) {
        close(fd);
        return EINVAL;
    }
    if (logic_) close_(logic_);
    logic_ = reinterpret_cast<void* (*)()>(dlsym(handle, "card_open"))();
    pass_ = reinterpret_cast<decltype(pass_)>(dlsym(handle, "card_pass"));
    close_ = reinterpret_cast<decltype(close_)>(dlsym(handle, "card_close"));
    return 0;
}

int Card::unit_index(const std::string& name) {
    std::lock_guard guard(mutex_);
    for (size_t n = 0; n < units_.size(); n++)
        if (units_[n].name == name) return n;
    return -1;
}

std::shared_ptr<Region> Card::allocate(unsigned index, uint64_t size) {
    std::lock_guard guard(mutex_);
    if (index >= banks_.size() || panel.fault == Fault::full_bank) return nullptr;
    Bank& bank = banks_[index];
    size = (size + PAGE - 1) / PAGE * PAGE;
    uint64_t address = bank.base;  // first fit
    for (auto& [start, entry] : bank.regions)
        if (auto region = entry.lock(); region && start < address + size) address = start + region->size;
    if (address + size > bank.base + bank.size) return nullptr;

    Stopwatch watch{panel.memory_ns};
    auto* bytes = static_cast<uint8_t*>(map_file(folder_ + "/hbm" + std::to_string(index), address - bank.base, size));
    if (!bytes) return nullptr;
    auto region = std::make_shared<Region>(address, size, bytes);
    bank.regions[address] = region;
    panel.allocations++;
    return region;
}

int Card::submit(Command command, int event_fd) {
    std::lock_guard guard(mutex_);
    size_t unit = __builtin_ffs(command->cu_mask) - 1;
    if (unit >= units_.size()) return EINVAL;
    if (panel.bad_state) return EDEADLK;
    command->state = ERT_CMD_STATE_QUEUED;
    panel.unfinished[unit]++;
    units_[unit].queue.push_back({std::move(command), event_fd});
    if (!running_ && all_started()) {
        busy_since_ = Clock::now();
        changed_.notify_all();
    }
    return 0;
}

void Card::abort(int event_fd) {
    std::unique_lock guard(mutex_);
    changed_.wait(guard, [&] { return !running_; });
    for (Unit& unit : units_) {
        auto theirs = [&](const Start& start) { return start.event_fd == event_fd; };
        unit.queue.erase(std::remove_if(unit.queue.begin(), unit.queue.end(), theirs), unit.queue.end());
    }
}

// The next pass's buffers: the job, each lane's rows, and the results. Empty if a unit was given
// an address that is not a buffer in the bank to which it is wired.
std::vector<std::shared_ptr<Region>> Card::arguments() {
    std::vector<std::shared_ptr<Region>> regions;
    for (Unit& unit : units_)
        for (size_t n = 0; n < unit.banks.size(); n++) {
            uint64_t address = pointer_argument(*unit.queue[0].command, n);
            regions.push_back(banks_[unit.banks[n]].regions[address].lock());
            if (!regions.back()) return {};
        }
    return regions;
}

bool Card::run(const std::vector<std::shared_ptr<Region>>& regions) {
    std::lock_guard guard(logic_mutex_);
    const Fault fault = panel.fault;
    if (regions.empty() || fault == Fault::failed_run) return false;
    Region &job = *regions.front(), &results = *regions.back();
    const auto* parts = reinterpret_cast<const uint32_t*>(job.bytes);
    if (!job.readable(0, WORD) || !job.readable(0, sizeof *parts * (1 + uint64_t(parts[LENGTH_PART])))) return false;
    std::vector<const void*> lanes;
    for (size_t n = 1; n + 1 < regions.size(); n++) {
        if (!regions[n]->readable(0, WORD * parts[LANE_WORDS_PART])) return false;
        lanes.push_back(regions[n]->bytes);
    }

    if (fault == Fault::corrupt_rows)  // the first lane reads two bytes of each word as 127
        for (uint64_t n = 8; n < regions[1]->size; n += 32) regions[1]->bytes[n] = 0x7F;
    const char* error = pass_(logic_, job.bytes, lanes.data(), results.bytes);
    if (panel.dead_job) {  // each writer takes the results of the job before its own
        late_results_.resize(results.size);
        std::swap_ranges(late_results_.begin(), late_results_.end(), results.bytes);
    }
    if (fault == Fault::corrupt_results) results.bytes[0] ^= 1;
    if (error) fprintf(stderr, "virtual card: %s\n", error);
    panel.passes++;
    return !error;
}

// The units are joined by streams, so none can finish until all have been started.
bool Card::all_started() const {
    auto idle = [](const Unit& unit) { return unit.queue.empty(); };
    return !units_.empty() && std::none_of(units_.begin(), units_.end(), idle);
}

void Card::serve() {
    std::unique_lock guard(mutex_);
    while (true) {
        changed_.wait(guard, [&] { return all_started(); });
        panel.hanging = panel.fault == Fault::hang;
        if (panel.hanging) {
            changed_.wait_for(guard, std::chrono::milliseconds(5));
            continue;
        }
        auto regions = arguments();
        running_ = true;
        guard.unlock();
        bool completed = run(regions);
        regions.clear();
        guard.lock();
        running_ = false;
        const auto began = std::exchange(busy_since_, Clock::now());
        panel.pass_ns += std::chrono::nanoseconds(busy_since_ - began).count();
        for (size_t n = 0; n < units_.size(); n++) panel.unfinished[n]--;
        for (Unit& unit : units_) {
            unit.queue[0].command->state = completed ? ERT_CMD_STATE_COMPLETED : ERT_CMD_STATE_ERROR;
            eventfd_write(unit.queue[0].event_fd, 1);
            unit.queue.pop_front();
        }
        changed_.notify_all();
    }
}
