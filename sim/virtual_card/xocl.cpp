#include "xocl.hpp"

#include <fcntl.h>
#include <libdrm/drm.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <xocl_ioctl.h>
#include <xrt_mem.h>

Client::Client(Card& card)
    : fd(card.open_node()),
      card_(card),
      event_fd_(eventfd(0, EFD_SEMAPHORE | EFD_NONBLOCK | EFD_CLOEXEC)) {}

Client::~Client() {
    card_.abort(event_fd_);
    close(event_fd_);
}

int Client::wait(int timeout_ms) {
    pollfd event{event_fd_, POLLIN, 0};
    int ready = poll(&event, 1, timeout_ms);
    eventfd_t count;
    if (ready > 0) eventfd_read(event_fd_, &count);
    return ready;
}

int Client::create(uint64_t size, uint32_t flags, uint8_t* user_memory, uint32_t& handle) {
    Buffer buffer{size, flags, 0, {user_memory, [](uint8_t*) {}}, nullptr};
    if (!size) return EINVAL;
    if (!(flags & XCL_BO_FLAGS_EXECBUF)) {
        buffer.device = card_.allocate(flags & 0xFFFF, size);
        if (!buffer.device) return ENOMEM;
    }
    if (!user_memory) {
        size = (size + getpagesize() - 1) / getpagesize() * getpagesize();
        buffer.offset = card_.panel.node_bytes.fetch_add(size);
        void* host = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, buffer.offset);
        if (host == MAP_FAILED) return ENOMEM;
        buffer.host.reset(static_cast<uint8_t*>(host), [size](uint8_t* bytes) {
            madvise(bytes, size, MADV_REMOVE);
            munmap(bytes, size);
        });
    }
    buffers_[handle = next_handle_++] = std::move(buffer);
    return 0;
}

int Client::sync(uint32_t handle, bool from_device, uint64_t offset, uint64_t size) {
    Buffer& buffer = buffers_.at(handle);
    if (!buffer.device || offset > buffer.size || size > buffer.size - offset) return EINVAL;
    if (card_.panel.fault == Fault::failed_dma) return EIO;
    Stopwatch watch{card_.panel.memory_ns};
    uint8_t* host = buffer.host.get() + offset;
    if (!(from_device ? buffer.device->read(offset, size, host) : buffer.device->write(offset, size, host)))
        return EIO;
    card_.panel.syncs[from_device]++;
    card_.panel.bytes[from_device] += size;
    return 0;
}

int Client::execute(uint32_t handle) {
    auto command = std::reinterpret_pointer_cast<ert_start_kernel_cmd>(buffers_.at(handle).host);
    if (command->opcode == ERT_START_CU) {
        if (!contexts_.count(__builtin_ffs(command->cu_mask) - 1)) return EINVAL;
        return card_.submit(std::move(command), event_fd_);
    }
    command->state = ERT_CMD_STATE_COMPLETED;  // the scheduler's own commands, such as ERT_CONFIGURE
    return eventfd_write(event_fd_, 1);
}

// A context is a lock on one byte of the node. Like the real one, it lasts until the last descriptor or
// mapping that came of this open has gone, in this process and in its children.
int Client::open_context(uint32_t unit, bool exclusive) {
    if (contexts_.count(unit)) return unit == XOCL_CTX_VIRT_CU_INDEX ? 0 : EINVAL;
    struct flock context{short(exclusive ? F_WRLCK : F_RDLCK), SEEK_SET, unit, 1, 0};
    if (fcntl(fd, F_OFD_SETLK, &context)) return EBUSY;
    contexts_.insert(unit);
    return 0;
}

int Client::close_context(uint32_t unit) {
    if (!contexts_.erase(unit)) return unit == XOCL_CTX_VIRT_CU_INDEX ? 0 : EINVAL;
    struct flock context{F_UNLCK, SEEK_SET, unit, 1, 0};
    return fcntl(fd, F_OFD_SETLK, &context) ? errno : 0;
}

int Client::program(const drm_xocl_axlf& request) {
    return card_.program(request.xclbin, request.flags & XOCL_AXLF_FORCE_PROGRAM);
}

int Client::ioctl(unsigned long request, void* argument) try {
    std::lock_guard guard(mutex_);
    switch (request) {
    case DRM_IOCTL_VERSION:
        return 0;
    case DRM_IOCTL_XOCL_READ_AXLF:
        return program(*static_cast<drm_xocl_axlf*>(argument));
    case DRM_IOCTL_XOCL_CTX: {
        auto& context = *static_cast<drm_xocl_ctx*>(argument);
        if (context.op == XOCL_CTX_OP_FREE_CTX) return close_context(context.cu_index);
        return open_context(context.cu_index, context.flags & XOCL_CTX_EXCLUSIVE);
    }
    case DRM_IOCTL_XOCL_CREATE_BO: {
        auto& bo = *static_cast<drm_xocl_create_bo*>(argument);
        return create(bo.size, bo.flags, nullptr, bo.handle);
    }
    case DRM_IOCTL_XOCL_USERPTR_BO: {
        auto& bo = *static_cast<drm_xocl_userptr_bo*>(argument);
        return create(bo.size, bo.flags, reinterpret_cast<uint8_t*>(bo.addr), bo.handle);
    }
    case DRM_IOCTL_XOCL_INFO_BO: {
        auto& info = *static_cast<drm_xocl_info_bo*>(argument);
        const Buffer& buffer = buffers_.at(info.handle);
        info = {info.handle, buffer.flags, buffer.size, buffer.device ? buffer.device->address : UINT64_MAX};
        return 0;
    }
    case DRM_IOCTL_XOCL_MAP_BO: {
        auto& map = *static_cast<drm_xocl_map_bo*>(argument);
        map.offset = buffers_.at(map.handle).offset;
        return 0;
    }
    case DRM_IOCTL_XOCL_SYNC_BO: {
        auto& range = *static_cast<drm_xocl_sync_bo*>(argument);
        return sync(range.handle, range.dir == DRM_XOCL_SYNC_BO_FROM_DEVICE, range.offset, range.size);
    }
    case DRM_IOCTL_GEM_CLOSE:
        return buffers_.erase(static_cast<drm_gem_close*>(argument)->handle) ? 0 : EINVAL;
    case DRM_IOCTL_XOCL_EXECBUF:
        return execute(static_cast<drm_xocl_execbuf*>(argument)->exec_bo_handle);
#ifdef DRM_IOCTL_XOCL_CREATE_HW_CTX  // newer XRT does the same through a hardware context
    case DRM_IOCTL_XOCL_CREATE_HW_CTX:
        return program(*static_cast<drm_xocl_create_hw_ctx*>(argument)->axlf_ptr);
    case DRM_IOCTL_XOCL_DESTROY_HW_CTX:
        return 0;
    case DRM_IOCTL_XOCL_OPEN_CU_CTX: {
        auto& context = *static_cast<drm_xocl_open_cu_ctx*>(argument);
        context.cu_index = card_.unit_index(context.cu_name);
        return open_context(context.cu_index, context.flags & XOCL_CTX_EXCLUSIVE);
    }
    case DRM_IOCTL_XOCL_CLOSE_CU_CTX:
        return close_context(static_cast<drm_xocl_close_cu_ctx*>(argument)->cu_index);
    case DRM_IOCTL_XOCL_HW_CTX_EXECBUF:
        return execute(static_cast<drm_xocl_hw_ctx_execbuf*>(argument)->exec_bo_handle);
#endif
    default:
        return ENOTTY;
    }
} catch (const std::out_of_range&) {
    return ENOENT;  // no buffer has that handle
}
