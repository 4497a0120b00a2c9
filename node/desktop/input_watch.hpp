#pragma once

#include <map>

#include "base/file.hpp"
#include "gossip/loop.hpp"

namespace grid::node {

// Hears the event devices in a folder. It passes on that there was an event, and nothing of what it was.
class InputWatch {
public:
    InputWatch(gossip::Loop& loop, std::string folder, std::function<void()> on_event)
        : loop_(loop), folder_(std::move(folder)), on_event_(std::move(on_event)) {}

    // Opens new devices. Returns why some cannot be heard, if so.
    std::string look();

private:
    struct Device {
        Fd file;
        ino_t inode = 0;
        gossip::Watch watch;
    };

    void open_device(const std::string& path);
    void read_events(Device& device);

    gossip::Loop& loop_;
    std::string folder_;
    std::function<void()> on_event_;
    std::map<std::string, Device> devices_;
};

}  // namespace grid::node
