#include "node/desktop/input_watch.hpp"

#include <fcntl.h>
#include <linux/input.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>
#include <span>

#include "base/error.hpp"
#include "base/text.hpp"

namespace grid::node {
namespace {

namespace fs = std::filesystem;

// Not a switch, a light or the end of a report.
bool is_by_hand(const input_event& event) {
    return event.type == EV_KEY || event.type == EV_REL || event.type == EV_ABS;
}

bool is_accelerometer(const Fd& device) {
    unsigned long properties = 0;
    return ioctl(device.get(), EVIOCGPROP(sizeof properties), &properties) >= 0 &&
           (properties >> INPUT_PROP_ACCELEROMETER & 1U) != 0;
}

ino_t inode_of(const std::string& path) {
    struct stat status {};
    return stat(path.c_str(), &status) == 0 ? status.st_ino : 0;
}

}  // namespace

std::string InputWatch::look() {
    std::erase_if(devices_, [](const auto& each) {
        return !each.second.file || inode_of(each.first) != each.second.inode;
    });
    std::string doubt;
    std::error_code error, gone;
    for (fs::directory_iterator entry(folder_, error); !error && entry != fs::end(entry);
         entry.increment(error)) {
        const bool is_event_device =
            entry->is_character_file(gone) && entry->path().filename().string().starts_with("event");
        if ((!is_event_device && !entry->is_fifo(gone)) || devices_.contains(entry->path())) continue;
        try {
            open_device(entry->path());
        } catch (const Error& failure) {
            doubt = failure.message + "; run the node as root, or as a member of the group input";
        }
    }
    if (error)
        return fmt::format("cannot read {}: {}; set desktop.input, or desktop=false", folder_,
                           error.message());
    return printable(doubt);
}

void InputWatch::open_device(const std::string& path) {
    // A FIFO is opened for writing too, or it would be at its end whenever it has no writer.
    std::error_code gone;
    Fd file{open(path.c_str(), (fs::is_fifo(path, gone) ? O_RDWR : O_RDONLY) | O_NONBLOCK | O_CLOEXEC)};
    if (!file && (errno == ENOENT || errno == ENODEV)) return;
    if (!file) throw os_error("read the input device " + path);
    Device& device = devices_[path] = {std::move(file), inode_of(path)};
    if (!is_accelerometer(device.file))
        device.watch = loop_.watch(device.file.get(), [this, &device] { read_events(device); });
}

void InputWatch::read_events(Device& device) {
    std::array<input_event, 64> events{};
    const ssize_t got = read(device.file.get(), events.data(), sizeof events);
    if (got <= 0) {
        if (got == 0 || errno != EAGAIN) device = {};  // unplugged
        return;
    }
    const auto bytes = static_cast<std::size_t>(got);
    const bool by_hand =
        bytes % sizeof(input_event) != 0 ||
        std::ranges::any_of(std::span(events).first(bytes / sizeof(input_event)), is_by_hand);
    explicit_bzero(events.data(), sizeof events);  // they may spell a password
    if (by_hand) on_event_();
}

}  // namespace grid::node
