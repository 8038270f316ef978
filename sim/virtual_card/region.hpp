// Part of one HBM bank. A bank is a file, so that what it holds outlives a process, as on a card.
#pragma once

#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

constexpr uint64_t PAGE = 4096;
constexpr uint64_t WORD = 64;  // what a lane reads in a clock

// Part of a file, which grows to hold it. Null if that fails.
void* map_file(const std::string& path, uint64_t offset, uint64_t size);

// HBM keeps an ECC with its data, so reading what was never written is an error on a card. So is writing part
// of such a word, which reads the rest. A new region counts as never written, whatever it still holds.
class Region {
public:
    Region(uint64_t address, uint64_t size, uint8_t* bytes);
    ~Region();

    // Each says whether it could be done, and explains on stderr if not.
    bool readable(uint64_t offset, uint64_t count);
    bool read(uint64_t offset, uint64_t count, uint8_t* to);
    bool write(uint64_t offset, uint64_t count, const uint8_t* from);

    const uint64_t address, size;
    uint8_t* const bytes;

private:
    std::mutex mutex_;
    std::vector<bool> written_;  // for each word
};
