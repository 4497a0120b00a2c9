#include "node/service/health.hpp"

namespace grid::node {
namespace {

template <class Predicate>
std::string names_of(const View& view, Predicate wanted) {
    std::vector<std::string> names;
    for (const auto& [id, member] : view.roster().members) {
        if (wanted(id, member)) names.push_back(member.name);
    }
    std::ranges::sort(names);
    return join(names, ", ");
}

struct Votes {
    std::int64_t all = 0, able = 0;
    std::map<std::string, std::int64_t> able_in_zone;  // every zone that has a member

    explicit Votes(const View& view) : all(view.roster().vacant_votes) {
        for (const auto& [id, member] : view.roster().members) {
            const bool voter = member.role == store::Role::voter;
            const int vote = voter && view.may_vote(id) ? 1 : 0;
            all += voter ? 1 : 0;
            able += vote;
            if (const std::string zone = view.zone(id); !zone.empty()) able_in_zone[zone] += vote;
        }
    }

    std::int64_t spare() const { return able - (all / 2 + 1); }
};

std::string survival(const Votes& votes, const std::string& able_voters) {
    const std::int64_t spare = votes.spare();
    if (spare < 0)
        return fmt::format("The pool has no majority: {} of its {} voters can vote.", votes.able, votes.all);
    if (spare == 0) {
        return fmt::format("The pool cannot survive the loss of {}{}.", votes.able > 1 ? "any of " : "",
                           able_voters);
    }
    std::vector<std::string> fatal;
    for (const auto& [zone, able] : votes.able_in_zone) {
        if (able > spare) fatal.push_back(zone);
    }
    std::string zones;
    if (votes.able_in_zone.size() > 1)
        zones = fatal.empty() ? ", or of any one zone" : ", but not of all of zone " + join(fatal, " or ");
    return fmt::format("The pool can survive the loss of any {}{}.",
                       spare == 1 ? "one machine" : fmt::format("{} machines", spare), zones);
}

std::vector<std::string> risks(const View& view, const Votes& votes) {
    using store::Member;
    std::vector<std::string> found;
    const std::string missing = names_of(view, [&](NodeId id, const Member& member) {
        return member.role == store::Role::voter && !view.may_vote(id);
    });
    if (votes.spare() < 0) {
        found.emplace_back(
            "bring the voters back; if they or their logs are lost for good, type `grid pool recover`");
    } else if (votes.spare() == 0) {
        found.push_back("one more failure can stop the pool; " +
                        (missing.empty() ? "it takes three always-on machines to survive one"
                                         : fmt::format("bring back {}, or add a machine", missing)));
    } else if (!missing.empty()) {
        found.push_back("these voters cannot vote until they are back or a standby replaces them: " +
                        missing);
    }
    const auto add = [&](std::string_view risk, auto wanted) {
        const std::string names =
            names_of(view, [&](NodeId id, const Member&) { return wanted(id, view.advert(id)); });
        if (!names.empty()) found.push_back(std::string(risk) + names);
    };
    add("some inputs or results may have only one copy; that is being mended by ",
        [&](NodeId id, const Advert* advert) {
            return view.alive(id) && advert != nullptr && advert->mending;
        });
    add("a damaged log waits to be refilled on ", [&](NodeId id, const Advert* advert) {
        return view.alive(id) && advert != nullptr && advert->in_doubt;
    });
    if (view.roster().format < store::format_level) {
        add(fmt::format("the pool writes format {} until these are upgraded, or removed: ",
                        view.roster().format),
            [](NodeId, const Advert* advert) {
                return advert == nullptr || advert->format < store::format_level;
            });
    }
    return found;
}

}  // namespace

void add_health(api::Status::Reply& status, const View& view) {
    const store::Roster& roster = view.roster();
    for (api::NodeStatus& node : status.nodes) {
        const NodeId id = roster.named(node.name);
        if (view.advert(id) != nullptr) node.version = view.advert(id)->version;
        node.zone = view.zone(id);
        node.desktop = !view.always_on(id);
    }
    const Votes votes(view);
    status.spare_voters = votes.spare();
    status.survives = survival(votes, names_of(view, [&](NodeId id, const store::Member& member) {
                                   return member.role == store::Role::voter && view.may_vote(id);
                               }));
    status.risks = risks(view, votes);
    status.format = roster.format;
    status.epoch = roster.epoch.number;
}

}  // namespace grid::node
