// The libc calls through which XRT reaches its kernel driver. In LD_PRELOAD, this library sends
// sysfs and the device nodes to the folder that VIRTUAL_CARD_ROOT names, and the ioctls to a Client.
// Everything else passes through.
#include <dlfcn.h>
#include <poll.h>

#include <cerrno>
#include <cstring>

#include "xocl.hpp"

// The definition that a wrapper hides.
#define NEXT(type, name) static auto next = reinterpret_cast<std::add_pointer_t<type>>(dlsym(RTLD_NEXT, name))
// A wrapper has its own C++ name, so that it need not repeat each attribute of libc's declaration.
#define WRAPS(result, name, ...) \
    __attribute__((visibility("default"))) result wrap_##name(__VA_ARGS__) __asm__(#name); \
    result wrap_##name(__VA_ARGS__)

namespace {

constexpr char SYSFS[] = "/sys/bus/pci/", NODE[] = "/dev/dri/renderD";
constexpr int MAX_FD = 1 << 16;
std::atomic<Client*> clients[MAX_FD];  // by descriptor

bool starts_with(const char* path, const char* prefix) {
    return path && std::strncmp(path, prefix, std::strlen(prefix)) == 0;
}

const char* root() {
    static const char* root = getenv("VIRTUAL_CARD_ROOT");
    return root;
}

// The result lasts until this thread's next call.
const char* redirect(const char* path) {
    if (!root() || !(starts_with(path, SYSFS) || starts_with(path, NODE))) return path;
    thread_local char redirected[4096];
    snprintf(redirected, sizeof redirected, "%s%s", root(), path);
    return redirected;
}

Client* client(int fd) { return fd >= 0 && fd < MAX_FD ? clients[fd].load() : nullptr; }

// A device node is a link to its card's folder. Cards are never destroyed: their threads run on.
int open_device(const std::string& node) {
    static std::mutex mutex;
    static auto& cards = *new std::map<std::string, Card>;
    if (access(node.c_str(), F_OK)) return -1;
    std::lock_guard guard(mutex);
    auto* opened = new Client(cards.try_emplace(node, node).first->second);
    if (opened->fd < 0 || opened->fd >= MAX_FD) return errno = EMFILE, -1;
    clients[opened->fd] = opened;
    return opened->fd;
}

}  // namespace

// A missing `mode` is read as junk and ignored, as it is by the system call.
#define WRAP_OPEN(name)                                                              \
    WRAPS(int, name, const char* path, int flags, unsigned mode) {                   \
        NEXT(int(const char*, int, ...), #name);                                     \
        if (root() && starts_with(path, NODE)) return open_device(redirect(path));   \
        return next(redirect(path), flags, mode);                                    \
    }
WRAP_OPEN(open)
WRAP_OPEN(open64)
WRAP_OPEN(__open_2)

#define WRAP_PATH(result, name)                                \
    WRAPS(result, name, const char* path, void* second) {      \
        NEXT(result(const char*, void*), #name);               \
        return next(redirect(path), second);                   \
    }
WRAP_PATH(void*, fopen)
WRAP_PATH(void*, fopen64)
WRAP_PATH(int, stat)
WRAP_PATH(int, stat64)
WRAP_PATH(int, lstat)
WRAP_PATH(int, lstat64)

WRAPS(void*, opendir, const char* path) {
    NEXT(void*(const char*), "opendir");
    return next(redirect(path));
}

WRAPS(int, openat, int folder, const char* path, int flags, unsigned mode) {
    NEXT(int(int, const char*, int, ...), "openat");
    return next(folder, redirect(path), flags, mode);
}

// Newer XRT takes an entry for a card only if it resolves into /sys/devices.
WRAPS(char*, realpath, const char* path, char* resolved) {
    NEXT(char*(const char*, char*), "realpath");
    const char* redirected = redirect(path);
    char* result = next(redirected, resolved);
    if (result && redirected != path && starts_with(result, root()))
        std::memmove(result, result + std::strlen(root()), std::strlen(result + std::strlen(root())) + 1);
    return result;
}

WRAPS(int, ioctl, int fd, unsigned long request, void* argument) {
    NEXT(int(int, unsigned long, ...), "ioctl");
    if (!client(fd)) return next(fd, request, argument);
    int error = client(fd)->ioctl(request, argument);
    return error ? (errno = error, -1) : 0;
}

WRAPS(int, poll, pollfd* fds, nfds_t count, int timeout_ms) {
    NEXT(int(pollfd*, nfds_t, int), "poll");
    if (count != 1 || !client(fds->fd)) return next(fds, count, timeout_ms);
    int ready = client(fds->fd)->wait(timeout_ms);
    fds->revents = ready > 0 ? POLLIN : 0;
    return ready;
}

WRAPS(int, close, int fd) {
    NEXT(int(int), "close");
    // A child between vfork and exec shares this memory, and must not end its parent's client.
    if (client(fd) && client(fd)->owner == getpid()) delete clients[fd].exchange(nullptr);
    return next(fd);
}
