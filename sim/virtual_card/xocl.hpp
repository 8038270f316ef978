// One open of a card's device node: what the xocl kernel driver keeps for a client, and its ioctls.
#pragma once

#include <unistd.h>

#include "card.hpp"

class Client {
public:
    explicit Client(Card& card);
    ~Client();

    int ioctl(unsigned long request, void* argument);  // 0 or an errno
    int wait(int timeout_ms);                          // for a command to finish, as poll does

    // The device node is a memory file that holds the driver's buffers, so mmap needs no wrapper.
    const int fd;
    const pid_t owner = getpid();

private:
    struct Buffer {
        uint64_t size;
        uint32_t flags;
        uint64_t offset;                 // in the memory file
        std::shared_ptr<uint8_t> host;   // the driver's mapping, or the user's own memory
        std::shared_ptr<Region> device;  // none for a command
    };

    int create(uint64_t size, uint32_t flags, uint8_t* user_memory, uint32_t& handle);
    int sync(uint32_t handle, bool from_device, uint64_t offset, uint64_t size);
    int execute(uint32_t handle);
    int open_context(uint32_t unit, bool exclusive);
    int close_context(uint32_t unit);

    Card& card_;
    const int event_fd_;  // counts finished commands
    std::mutex mutex_;
    std::map<uint32_t, Buffer> buffers_;
    std::map<uint32_t, std::pair<int, int>> contexts_;  // the locks on a unit and on the bitstream
    uint32_t next_handle_ = 1;
    uint64_t file_size_ = 0;
};
