#pragma once

#include "node/api/site_messages.hpp"
#include "node/desktop/input_watch.hpp"
#include "node/desktop/policy.hpp"
#include "node/desktop/signs.hpp"
#include "node/environment.hpp"
#include "node/settings.hpp"

namespace grid::node {

class Node;

// Decides whether this machine is a desktop and, if it has an owner to yield to, tells the node of them.
class Desk {
public:
    static constexpr Millis period = 250ms;

    struct Kind {
        bool desktop = false;  // not always on
        bool has_owner = false;
        std::string why;
        bool operator==(const Kind&) const = default;
    };

    Desk(gossip::Loop& loop, Environment& environment, const Settings& settings,
         std::function<void()> on_kind)
        : loop_(loop), environment_(environment), settings_(settings), on_kind_(std::move(on_kind)) {}

    // Once the node has its pool.
    void start(Node& node);
    void follow_settings();
    void tick();
    const Kind& kind() const { return kind_; }

private:
    struct Senses {
        DesktopRules rules;
        OwnerPolicy policy;
        InputWatch input;
        TerminalWatch terminals;
        LoadWatch load;
    };

    Kind find_kind() const;
    void review_kind();
    void watch_owner();
    void poll(Millis now);
    void tell_node();
    api::Pause::Reply pause(Millis duration);

    gossip::Loop& loop_;
    Environment& environment_;
    const Settings& settings_;
    std::function<void()> on_kind_;
    Node* node_ = nullptr;
    Kind kind_;
    std::unique_ptr<Senses> senses_;
    Millis next_review_{}, next_poll_{};
};

}  // namespace grid::node
