#include "node/daemon/desk.hpp"

#include <unistd.h>

#include "node/node.hpp"
#include "store/records.hpp"

namespace grid::node {
namespace {

constexpr Millis review_period = 5s, poll_period = 1s;
// Anyone at the machine may ask for it.
constexpr Millis longest_pause = 24h;

}  // namespace

void Desk::start(Node& node) {
    node_ = &node;
    node.service().ops().serve<api::Pause>(
        [this](const Client&, const api::Pause& request, const Then<api::Pause::Reply>& then) {
            then(pause(from_seconds(request.seconds, "seconds")));
        });
    tick();
}

Desk::Kind Desk::find_kind() const {
    if (const auto told = settings_.desktop())
        return {*told, *told, *told ? "it was set to be one" : "it has desktop=false"};
    const bool founded = !node_->view().roster().members.at(node_->id()).invitation;
    const bool has_seat = has_seat_and_keyboard();
    if (has_seat && geteuid() == 0 && !founded) return {true, true, "it has a graphical seat and a keyboard"};
    if (has_slept()) return {true, false, "it has slept"};
    if (!has_seat) return {false, false, "it has no graphical seat with a keyboard"};
    return {false, false, geteuid() != 0 ? "its node is a user's own" : "it founded the pool"};
}

void Desk::review_kind() {
    const Kind found = find_kind();
    if (std::exchange(kind_, found) == found) return;
    environment_.log(
        fmt::format("this machine is {}, since {}", kind_.desktop ? "a desktop" : "always on", kind_.why));
    if (kind_.has_owner && !senses_) watch_owner();
    if (!kind_.has_owner && std::exchange(senses_, nullptr)) node_->set_presence({});
    on_kind_();
}

void Desk::watch_owner() {
    const DesktopRules rules = settings_.desktop_rules();
    OwnerPolicy policy = senses_ ? senses_->policy : OwnerPolicy(rules, environment_.now());
    policy.set_rules(rules);
    const auto on_input = [this] {
        senses_->policy.see("keyboard or mouse", environment_.now());
        tell_node();
    };
    const bool is_first = !senses_;
    senses_ = std::make_unique<Senses>(
        Senses{rules, std::move(policy), {loop_, rules.input, on_input}, TerminalWatch(rules.terminals)});
    const Millis left =
        store::load<Millis>(environment_.database(), store::key(LocalKey::pause)).value_or(0ms) -
        environment_.wall();
    if (is_first && left > 0ms) pause(std::min(left, longest_pause));
}

void Desk::follow_settings() {
    review_kind();
    if (senses_) watch_owner();
    tick();
}

void Desk::tick() {
    const Millis now = environment_.now();
    // Unplugging the keyboard does not make it a server.
    if (!senses_ && now >= next_review_) {
        next_review_ = now + review_period;
        review_kind();
    }
    if (!senses_) return;
    senses_->policy.set_doubt(senses_->input.look(), now);
    senses_->policy.set_short_of_memory(senses_->policy.presence(now).frozen && is_short_of_memory());
    if (now >= next_poll_) poll(now);
    tell_node();
}

void Desk::poll(Millis now) {
    next_poll_ = now + poll_period;
    if (const std::string terminal = senses_->terminals.look(); !terminal.empty())
        senses_->policy.see("the terminal " + printable(terminal), now);
    if (senses_->rules.load && senses_->load.look(now) >= *senses_->rules.load)
        senses_->policy.see("load that is not grid's", now);
}

void Desk::tell_node() { node_->set_presence(senses_->policy.presence(environment_.now())); }

api::Pause::Reply Desk::pause(Millis duration) {
    if (!senses_) {
        throw Error{fmt::format("this machine does not yield to an owner, since {}",
                                kind_.desktop ? "it has no graphical seat with a keyboard, or was not told to"
                                              : kind_.why),
                    "an administrator can type `grid drain`, or start its node with --set desktop=true"};
    }
    if (duration > longest_pause)
        throw Error{"a pause may last a day at most", "ask an administrator for `grid drain`"};
    const Millis now = environment_.now(), until = environment_.wall() + duration;
    store::save(environment_.database(), store::key(LocalKey::pause), until);
    senses_->policy.pause(
        now + duration,
        "paused by its owner for " + format_duration(std::chrono::ceil<std::chrono::seconds>(duration)), now);
    tell_node();
    return {until / 1s};
}

}  // namespace grid::node
