#pragma once

#include "node/desktop/presence.hpp"
#include "node/desktop/rules.hpp"

namespace grid::node {

// Turns signs of a desktop's owner into what its jobs may do.
class OwnerPolicy {
public:
    // Nothing is known of the time before `now`, so it counts as use.
    OwnerPolicy(DesktopRules rules, Millis now);

    void set_rules(DesktopRules rules) { rules_ = std::move(rules); }
    // `sign` follows "in use: ".
    void see(std::string sign, Millis now);
    // While this is not empty, the owner cannot be seen, and so counts as there.
    void set_doubt(std::string doubt, Millis now);
    void set_short_of_memory(bool is_short) { short_of_memory_ = is_short; }
    void pause(Millis until, std::string reason, Millis now);

    Presence presence(Millis now) const;

private:
    bool is_active(Millis now) const { return !doubt_.empty() || now - seen_at_ < rules_.resume_after; }

    DesktopRules rules_;
    std::string sign_, doubt_, pause_reason_;
    Millis seen_at_, active_since_;
    Millis paused_at_{}, paused_until_ = Millis::min();
    bool short_of_memory_ = false;
};

}  // namespace grid::node
