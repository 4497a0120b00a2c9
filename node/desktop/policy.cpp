#include "node/desktop/policy.hpp"

#include <utility>

namespace grid::node {

OwnerPolicy::OwnerPolicy(DesktopRules rules, Millis now)
    : rules_(std::move(rules)), seen_at_(now), active_since_(now) {}

void OwnerPolicy::see(std::string sign, Millis now) {
    // The first sign of a spell stands, since each change is gossiped.
    if (!is_active(now)) active_since_ = now;
    if (!is_active(now) || sign_.empty()) sign_ = std::move(sign);
    seen_at_ = now;
}

void OwnerPolicy::set_doubt(std::string doubt, Millis now) {
    if (!doubt.empty() || !doubt_.empty()) see("", now);
    doubt_ = std::move(doubt);
}

void OwnerPolicy::pause(Millis until, std::string reason, Millis now) {
    paused_at_ = now;
    paused_until_ = until;
    pause_reason_ = std::move(reason);
}

Presence OwnerPolicy::presence(Millis now) const {
    const bool paused = now < paused_until_, active = is_active(now);
    Presence presence{.frozen = paused || active};
    if (paused || !doubt_.empty()) {
        presence.reason = paused ? pause_reason_ : doubt_;
    } else if (active && !sign_.empty()) {
        presence.reason = "in use: " + sign_;
    } else if (active || now - seen_at_ < rules_.start_after) {
        presence.reason =
            "not yet idle for " + format_duration(std::max(rules_.start_after, rules_.resume_after));
    }

    if (presence.frozen && short_of_memory_) {
        presence.eviction = "its owner is short of memory";
        presence.urgent = true;
    } else if (paused && paused_until_ - paused_at_ >= rules_.evict_after) {
        presence.eviction = "its owner has paused it";
    } else if (active && (doubt_.empty() ? seen_at_ : now) - active_since_ >= rules_.evict_after) {
        presence.eviction = "it has been in use for " + format_duration(rules_.evict_after);
    }
    return presence;
}

}  // namespace grid::node
