#include "tests/sim/pool.hpp"

#include "node/admission.hpp"
#include "node/coordinator/voters.hpp"

namespace grid::sim {

Pool::Pool(World& outside, const std::vector<std::int64_t>& cpus, std::size_t at_once)
    : world(outside),
      network(outside),
      history(outside, [this](NodeId id) -> Machine& { return machine(id); }) {
    for (const std::int64_t cores : cpus) {
        machines.push_back(std::make_unique<Machine>(
            world,
            Machine::Parts{fmt::format("m{}", machines.size()), cores, std::bind_front(&Pool::carry, this),
                           std::bind_front(&History::observe, &history)}));
    }
    Machine& founder = *machines.front();
    founder.start();
    founder.node().found();
    token_ = gossip::parse_token(call(founder, api::Invite{}).token);

    world.every(500ms, [this] {
        for (const auto& each : machines) {
            if (each->up() && !each->serving()) ask_to_join(*each);
        }
    });
    const auto first = std::span(machines).first(std::min(at_once, machines.size()));
    for (const auto& each : first) each->start();
    await([&] { return std::ranges::all_of(first, &Machine::serving) ? "" : "some cannot join"; });
}

// What is still due holds on to parts of the machines.
Pool::~Pool() { world.end(); }

Machine& Pool::machine(NodeId id) { return **std::ranges::find(machines, id, &Machine::id); }

void Pool::carry(NodeId from, NodeId to, std::string message) {
    world.add_to_fingerprint(message);
    network.carry(
        from, to,
        [&receiver = machine(to), from, bytes = std::make_shared<const std::string>(std::move(message))] {
            receiver.receive(from, bytes);
        });
}

void Pool::ask_to_join(Machine& newcomer) {
    Machine& member = any();
    const auto on_reply = [this, &newcomer](const std::string& bytes) {
        const auto reply = decode<node::JoinReply>(bytes);
        if (reply.refusal) return world.note(newcomer.name(), "cannot join: " + reply.refusal->message);
        newcomer.post(1ms, [&newcomer, roster = reply.welcome.roster] { newcomer.node().join(roster); });
    };
    const std::string request = encode(node::JoinRequest{.pool = token_.pool,
                                                         .secret = token_.secret,
                                                         .name = newcomer.name(),
                                                         .address = newcomer.address()});
    network.carry(newcomer.id(), member.id(), [&member, &newcomer, request, on_reply] {
        if (!member.serving()) return;
        member.post(0ms, [&member, &newcomer, request, on_reply] {
            member.node().on_stranger(newcomer.key(), request, on_reply);
        });
    });
}

Machine* Pool::coordinator() {
    Machine* latest = nullptr;
    for (const auto& each : machines) {
        if (!each->up() || !each->node().replica().leading()) continue;
        if (latest == nullptr || each->node().replica().term() > latest->node().replica().term())
            latest = each.get();
    }
    return latest;
}

std::string Pool::unsettled() {
    Machine* const leader = coordinator();
    if (leader == nullptr) return "there is no coordinator";
    const store::Config& config = leader->node().replica().config();
    const std::size_t voters = std::min(node::max_voters, (machines.size() - 1) | 1U);
    if (config.voters.size() != voters ||
        config.learners.size() != std::min(node::max_standbys, machines.size() - voters))
        return fmt::format("there are {} voters and {} standbys", config.voters.size(),
                           config.learners.size());

    for (const auto& each : machines) {
        if (!each->serving()) return each->name() + " is not in the pool";
        const node::View& view = each->node().view();
        if (view.coordinator() != leader->id() ||
            view.roster().version != leader->node().view().roster().version)
            return each->name() + " has an old coordinator or roster";
        if (config.contains(each->id()) && each->node().replica().applied() != history.applied())
            return each->name() + " lags behind the log";
        for (const auto& other : machines) {
            if (!view.staying(other->id()))
                return fmt::format("{} does not count on {}", each->name(), other->name());
        }
    }
    return "";
}

void Pool::await(const std::function<std::string()>& pending, Millis limit) {
    if (!world.run_until([&] { return pending().empty(); }, limit))
        throw std::runtime_error(fmt::format("after {}, {}", format_duration(limit), pending()));
}

}  // namespace grid::sim
