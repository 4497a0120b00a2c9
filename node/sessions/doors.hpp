#pragma once

#include <functional>
#include <map>
#include <memory>

#include "base/file.hpp"
#include "gossip/loop.hpp"
#include "node/sessions/passage.hpp"

namespace grid::node {

// Passages into the sandboxes on this machine. It must outlive them.
class Doors {
public:
    // Throws Error.
    Doors(gossip::Loop& loop, std::string attempts_folder);

    // As Environment::enter.
    std::unique_ptr<Passage> enter(const std::string& attempt, const launcher::Visit& visit,
                                   std::function<void()> on_news);

private:
    class Opened;

    void on_events();

    std::string attempts_folder_;
    // Edge-triggered, unlike the loop's own watches: output that a slow client has not asked for stays
    // unread.
    Fd epoll_;
    gossip::Watch watch_;
    std::map<std::uint64_t, std::function<void()>> listeners_;
    std::uint64_t last_number_ = 0;
};

}  // namespace grid::node
