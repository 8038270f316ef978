// One open of a card's device node: what the xocl kernel driver keeps for a client, and its ioctls.
#pragma once

#include <unistd.h>

#include <set>

#include "card.hpp"

struct drm_xocl_axlf;

class Client {
public:
    explicit Client(Card& card);
    ~Client();

    int ioctl(unsigned long request, void* argument);  // 0 or an errno
    int wait(int timeout_ms);                          // for a command to finish, as poll does

    // The device node is a sparse file that holds the driver's buffers, so mmap needs no wrapper.
    const int fd;
    const pid_t owner = getpid();

private:
    struct Buffer {
        uint64_t size;
        uint32_t flags;
        uint64_t offset;                 // in the node
        std::shared_ptr<uint8_t> host;   // the driver's mapping, or the user's own memory
        std::shared_ptr<Region> device;  // none for a command
    };

    int create(uint64_t size, uint32_t flags, uint8_t* user_memory, uint32_t& handle);
    int sync(uint32_t handle, bool from_device, uint64_t offset, uint64_t size);
    int program(const drm_xocl_axlf& request);
    int execute(uint32_t handle);
    int open_context(uint32_t unit, bool exclusive);
    int close_context(uint32_t unit);

    Card& card_;
    const int event_fd_;  // counts finished commands
    std::mutex mutex_;
    std::map<uint32_t, Buffer> buffers_;
    std::set<uint32_t> contexts_;  // by unit
    uint32_t next_handle_ = 1;
};
