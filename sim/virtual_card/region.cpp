#include "region.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstring>

void* map_file(const std::string& path, uint64_t offset, uint64_t size) {
    int fd = open(path.c_str(), O_CREAT | O_RDWR | O_CLOEXEC, 0600);
    void* bytes = posix_fallocate(fd, offset, size)
                      ? MAP_FAILED
                      : mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset);
    close(fd);
    return bytes == MAP_FAILED ? nullptr : bytes;
}

Region::Region(uint64_t address, uint64_t size, uint8_t* bytes)
    : address(address), size(size), bytes(bytes), written_(size / WORD) {}

// Erased rows need take no disk.
Region::~Region() {
    const uint64_t zeros = std::find_if(bytes, bytes + size, [](uint8_t byte) { return byte; }) - bytes;
    madvise(bytes, zeros / PAGE * PAGE, MADV_REMOVE);
    munmap(bytes, size);
}

bool Region::readable(uint64_t offset, uint64_t count) {
    std::lock_guard guard(mutex_);
    for (uint64_t word = offset / WORD; word * WORD < offset + count; word++) {
        if (word < written_.size() && written_[word]) continue;
        fprintf(stderr, "virtual card: HBM at %#" PRIx64 " is read, but was never written\n", address + word * WORD);
        return false;
    }
    return true;
}

bool Region::read(uint64_t offset, uint64_t count, uint8_t* to) {
    if (!readable(offset, count)) return false;
    std::memcpy(to, bytes + offset, count);
    return true;
}

bool Region::write(uint64_t offset, uint64_t count, const uint8_t* from) {
    const uint64_t end = offset + count;
    for (uint64_t edge : {offset, end})
        if (edge % WORD && !readable(edge, 1)) return false;
    std::memcpy(bytes + offset, from, count);
    std::lock_guard guard(mutex_);
    std::fill(written_.begin() + offset / WORD, written_.begin() + end / WORD, true);
    return true;
}
