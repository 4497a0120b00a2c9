#include "node/coordinator/steward.hpp"

#include "node/coordinator/voters.hpp"

namespace grid::node {
namespace {

// Whoever asks for a removal repeats that many times within this.
constexpr Millis retirement_lasts = 2s;
constexpr Millis history_check_period = 1s;
// It reads every advert, which at each tick would be most of an idle coordinator's work.
constexpr Millis calm_review_period = 250ms;

std::string_view ip_of(const store::Member& member) {
    return std::string_view(member.contact.address).substr(0, member.contact.address.rfind(':'));
}

std::string displacement_warning(const store::Roster& roster, const store::Join& join) {
    if (join.displaces == no_node) return "";
    if (join.wiped)
        return fmt::format(
            "it takes the place of the earlier {}; results of batches that were submitted there wait for "
            "`grid fetch`",
            join.member.name);
    return fmt::format(
        "a node that is down had this name, and is now {0}; if it will not return, type `grid remove {0}`",
        roster.name_of(join.displaces));
}

std::string invitation_warning(const std::string& name, const std::vector<store::Invitation>& open,
                               Millis now) {
    if (open.empty()) return "";
    const auto end = [](const store::Invitation& each) { return each.made_at + each.valid_for; };
    return fmt::format(
        "an invitation that {0} may have joined with still admits other machines, or the same one with a new "
        "key, for {1}; `grid remove --revoke {0}` ends it",
        name,
        format_duration(
            std::chrono::ceil<std::chrono::minutes>(end(*std::ranges::max_element(open, {}, end)) - now)));
}

}  // namespace

void Steward::tick() {
    if (context_.view.roster().version == 0) return;
    tend_voters();
    raise_format(true);
    forget_history();
}

void Steward::tend_voters() {
    const View& view = context_.view;
    if (replica_.changing() ||
        (retiring_.empty() && view.fit(context_.self) && context_.now() < next_review_))
        return;
    std::erase_if(retiring_, [&](const auto& voter) { return context_.now() >= voter.second; });
    std::vector<Candidate> nodes;
    for (const auto& member : view.roster().members) {
        const NodeId id = member.first;
        if (retiring_.contains(id) || member.second.limited) continue;
        const bool steps_aside = view.alive(id) && view.advert(id) != nullptr && !view.fit(id);
        nodes.push_back({.id = id,
                         .fit = view.fit(id),
                         .gone = steps_aside || view.left(id) || view.lost(id),
                         .caught_up = replica_.caught_up(id),
                         .votes = view.may_vote(id) && replica_.caught_up(id),
                         .known = view.advert(id) != nullptr,
                         .always_on = view.always_on(id),
                         .zone = view.zone(id)});
    }
    if (const auto next = next_config(replica_.config(), context_.self, nodes)) {
        replica_.change(*next);
    } else if (!view.fit(context_.self)) {
        hand_over_office();
    } else {
        next_review_ = context_.now() + calm_review_period;
    }
}

void Steward::hand_over_office() {
    const View& view = context_.view;
    const auto best = replica_.best_successor();
    if (best && view.fit(*best)) return replica_.transfer_to(*best);
    for (const NodeId voter : replica_.config().voters) {
        if (view.fit(voter) && replica_.caught_up(voter)) return replica_.transfer_to(voter);
    }
    if (best && !view.staying(context_.self)) replica_.transfer_to(*best);
}

// A member that is down may return with the release that it had, so it is left behind only on purpose.
void Steward::raise_format(bool counting_absent) {
    const View& view = context_.view;
    if (raising_ || view.roster().format >= store::format_level) return;
    for (const auto& member : view.roster().members) {
        if (!counting_absent && view.liveness(member.first) == gossip::Liveness::down) continue;
        const Advert* advert = view.advert(member.first);
        if (advert == nullptr || advert->format < store::format_level) return;
    }
    raising_ = true;
    decisions_.upkeep(store::RaiseFormat{store::format_level}, [](const Result<std::uint64_t>&) {});
}

void Steward::need_format_2(std::string_view feature) {
    if (context_.view.roster().format >= 2) return;
    raise_format(false);
    if (raising_) throw Error{"the pool is changing its format", "try again in a moment", not_yet};
    context_.view.roster().require_format(2, feature);
}

void Steward::forget_history() {
    if (!to_forget_.empty() || context_.now() < next_history_check_) return;
    next_history_check_ = context_.now() + history_check_period;
    to_forget_ = forgettable_.next(replica_.state(), context_.environment.wall(),
                                   context_.view.roster().settings.history);
    std::erase_if(to_forget_, awaited_);
    forget_next();
}

// One part to an entry, so that jobs never wait long behind it.
void Steward::forget_next() {
    if (to_forget_.empty()) return;
    decisions_.upkeep(store::Forget{to_forget_.back()}, [this](Result<std::uint64_t> more) {
        if (!more) return;  // the office has ended
        if (*more == 0) to_forget_.pop_back();
        forget_next();
    });
}

std::optional<store::PinId> Steward::last_copy_on(NodeId node) {
    const auto& members = context_.view.roster().members;
    if (!members.contains(node)) return std::nullopt;
    const auto only_there = [&](const std::vector<NodeId>& holders) {
        return std::ranges::count(holders, node) > 0 && std::ranges::none_of(holders, [&](NodeId holder) {
                   return holder != node && members.contains(holder);
               });
    };
    return store::Queue(replica_.state()).find_pin(only_there);
}

// Dropping a member cannot be undone, so one that may only be stopped is kept if anything depends on it.
bool Steward::was_wiped(NodeId old, const Admit& newcomer) {
    const Advert* advert = context_.view.advert(old);
    return ip_of(context_.view.roster().members.at(old)) == ip_of(newcomer.join.member) &&
           (advert == nullptr || advert->only_owner == newcomer.only_owner) && !last_copy_on(old);
}

void Steward::answer(NodeId /*from*/, Admit request, const Then<Admit::Reply>& then) {
    const View& view = context_.view;
    store::Join& join = request.join;
    const NodeId holder = view.roster().named(join.member.name),
                 newcomer = gossip::id_of(join.member.contact.key);
    const bool is_new = !view.roster().members.contains(newcomer), has_spare = !request.spare_name.empty();
    // Copies of one disk image may share a host name. Only the same machine again takes a name over.
    if (has_spare && holder != no_node && holder != newcomer &&
        (view.alive(holder) || ip_of(view.roster().members.at(holder)) != ip_of(join.member)))
        join.member.name = request.spare_name;
    const NodeId namesake = view.roster().named(join.member.name);
    join.displaces = is_new ? namesake : no_node;
    // Checked before it is logged, so that strangers cannot grow the log.
    const store::Invitation invitation = check_join(replica_.state(), join, context_.environment.wall());
    if (join.displaces != no_node) {
        if (view.liveness(namesake) != gossip::Liveness::down) {
            const store::Member& other = view.roster().members.at(namesake);
            throw Error{
                fmt::format("the pool already has a node named {}, at {}", other.name, other.contact.address),
                "choose another name with --name", "busy"};
        }
        need_format_2("taking the name of a node that is down");
        join.wiped = was_wiped(namesake, request);
    }
    const auto refused = [this, then, has_spare, name = join.member.name](Error error) {
        if (has_spare && context_.view.roster().named(name) != no_node)
            error.code = "busy";  // another was quicker
        then(std::move(error));
    };
    decisions_.request(
        join, or_fail(refused, [this, then, invitation, join](std::uint64_t) {
            then(Admit::Reply{context_.view.roster(), invitation.attributes, invitation.settings,
                              displacement_warning(context_.view.roster(), join)});
        }));
}

void Steward::answer(NodeId /*from*/, const ListInvitations& request,
                     const Then<ListInvitations::Reply>& then) {
    std::vector<store::Invitation> found = store::read_invitations(replica_.state());
    std::erase_if(found, [&](const store::Invitation& each) {
        return request.id.empty() ? !each.admits(context_.environment.wall())
                                  : !same_ignoring_case(store::invitation_id(each.secret_hash), request.id);
    });
    std::ranges::sort(found, {}, &store::Invitation::made_at);
    then(std::move(found));
}

void Steward::answer(NodeId from, const Dismiss& request, const Then<Dismiss::Reply>& then) {
    const View& view = context_.view;
    const std::string name = printable(request.order.name.substr(0, 80));
    NodeId node = view.roster().named(name);
    if (node == no_node) node = store::expelled_as(replica_.state(), name);
    if (node == no_node)
        throw Error{fmt::format("the pool has no node named \"{}\"", name), "`grid status` lists them",
                    "not_found"};
    if (node == from) throw Error{name + " cannot remove itself", "type this on another node of the pool"};
    need_format_2("removing a node");
    if (replica_.config().voters.contains(node) && view.liveness(node) != gossip::Liveness::down) {
        retiring_[node] = context_.now() + retirement_lasts;
        throw Error{fmt::format("{} is a voter that the pool cannot do without just now", name),
                    "start the nodes that are down, or remove them first", not_yet};
    }
    if (const auto pin = request.order.force ? std::nullopt : last_copy_on(node)) {
        throw Error{fmt::format("{} has the last copy of {}", name, store::name_of_pinned(*pin)),
                    "leave it up until `grid status` has no warning; or, if its files are lost, add --force"};
    }
    decisions_.request(
        store::Expel{node, request.order.revoke}, or_fail(then, [this, then, node, name](std::uint64_t) {
            const Millis now = context_.environment.wall();
            then(Dismiss::Reply{
                invitation_warning(name, store::open_invitations(replica_.state(), node, now), now)});
        }));
    // Were it made a voter before that is applied, the pool could be left without a majority.
    retiring_[node] = Millis::max();
}

}  // namespace grid::node
