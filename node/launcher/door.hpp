#pragma once

#include "base/file.hpp"
#include "node/launcher/launch.hpp"
#include "node/launcher/visit.hpp"

namespace grid::launcher {

// Lets the node into a sandbox. The init forks an usher for each visit, which so has the job's namespaces,
// user and limits, no more rights than the job, and dies with it.
class Door {
public:
    // Before the attempt's folder is hidden. A door that cannot be made stays shut, and the job runs anyway.
    explicit Door(const std::string& folder);

    int fd() const { return listener_.get(); }
    // Call this when fd() is readable. It does not wait for the visitor.
    void answer(const Launch& launch, bool frozen) const;

private:
    Fd listener_;
};

// The node's end, which never blocks. Empty, with errno, if the door does not open.
Fd knock(const std::string& folder);

struct Packet {
    std::string bytes;  // empty if the other end has hung up
    std::vector<Fd> descriptors;
};
bool send_packet(const Fd& socket, std::string_view bytes, const std::vector<Fd>& descriptors = {});
// Nothing, if none has arrived.
std::optional<Packet> receive_packet(const Fd& socket);

}  // namespace grid::launcher
