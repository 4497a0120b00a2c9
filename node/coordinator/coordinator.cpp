#include "node/coordinator/coordinator.hpp"

#include "node/coordinator/listing.hpp"
#include "node/coordinator/voters.hpp"

namespace grid::node {
namespace {

// Longer than a restart of the node, which would make a replacement a waste.
constexpr Millis replaced_after = 30s;
constexpr std::size_t events_per_page = 1000;
constexpr std::size_t lone_copies_per_review = 64;

// The rest are the coordinator's own decisions.
bool peers_may_propose(const store::Command& command) {
    using namespace store;
    const auto is_one_of = [&]<class... Kind>() { return (std::holds_alternative<Kind>(command) || ...); };
    return is_one_of.operator()<Invitation, Move, Configure, Reserve, Stage, Accept, Act, AddHolder>();
}

}  // namespace

Coordinator::Coordinator(Context& context, store::Replica& replica)
    : context_(context),
      replica_(replica),
      queue_(replica.state()),
      batches_(queue_),
      decisions_(replica),
      dispatcher_(context, replica.state(), batches_),
      courier_(context, queue_, decisions_, [this](store::BatchId id) { watchers_.has_news(id); }),
      watchers_(context, queue_, courier_) {
    if (store::read_roster(replica.state()).members.empty()) {
        const store::Roster& first = context.view.roster();
        decisions_.request(store::Found{first.pool, first.members.at(context.self)},
                           [](const Result<std::uint64_t>&) {});
    }
}

void Coordinator::serve(Calls& calls, std::unique_ptr<Coordinator>& office) {
    const auto forward = [&office](NodeId from, auto request, const auto& then) {
        office ? office->handle(from, std::move(request), then) : then(stepped_down());
    };
    const auto serve_all = [&]<class... Request>() { (calls.serve<Request>(forward), ...); };
    serve_all.
    operator()<Propose, Admit, GetStatus, GetSettings, GetEvents, ListJobs, Await, Locate, ReviewPins>();
    calls.listen<Report>([&office](NodeId from, Report report) {
        if (office) office->dispatcher_.on_report(from, std::move(report));
    });
}

void Coordinator::tick() {
    dispatcher_.tick();
    courier_.tick();
    tend_voters();
}

bool Coordinator::end_turn() {
    dispatcher_.send_orders();
    courier_.send();
    return decisions_.propose(context_.environment.wall(), [this] { return dispatcher_.decide(); });
}

void Coordinator::applied(store::Index index, const store::Entry& entry, const store::Applied& applied) {
    dispatcher_.applied(entry, applied);
    decisions_.applied(index, applied);
    std::set<store::BatchId> touched;
    for (const store::Event& event : applied.events) touched.insert(event.batch);
    for (const store::Command& command : entry.commands) {
        if (const auto* delivered = std::get_if<store::Delivered>(&command)) touched.insert(delivered->batch);
    }
    for (const store::BatchId id : touched) {
        courier_.has_news(id);
        watchers_.has_news(id);
    }
}

void Coordinator::tend_voters() {
    const View& view = context_.view;
    if (replica_.changing() || view.roster().version == 0) return;
    std::vector<Candidate> nodes;
    for (const auto& member : view.roster().members) {
        const NodeId id = member.first;
        const bool down = view.liveness(id) == gossip::Liveness::down;
        if (!down) down_since_.erase(id);
        const bool long_down =
            down &&
            context_.now() - down_since_.try_emplace(id, context_.now()).first->second >= replaced_after;
        const bool leaving = view.left(id) || (view.alive(id) && !view.staying(id));
        nodes.push_back({id, view.staying(id), leaving || long_down, replica_.caught_up(id)});
    }
    if (const auto next = next_config(replica_.config(), context_.self, nodes)) {
        replica_.change(*next);
    } else if (const auto successor = replica_.best_successor(); successor && !view.staying(context_.self)) {
        replica_.transfer_to(*successor);
    }
}

void Coordinator::handle(NodeId /*from*/, Propose request, const Then<Propose::Reply>& then) {
    if (!peers_may_propose(request.command)) throw Error{"only the coordinator decides that", "", "denied"};
    const auto* accept = std::get_if<store::Accept>(&request.command);
    const store::BatchId accepted = accept != nullptr ? accept->last.batch : 0;
    decisions_.request(
        std::move(request.command), or_fail(then, [this, then, accepted](std::uint64_t answer) {
            const std::string mismatch =
                dispatcher_.scheduler().mismatch(accepted, context_.environment.wall());
            then(Propose::Reply{
                answer, mismatch.empty() ? "" : fmt::format("job {}.0 will wait: {}", accepted, mismatch)});
        }));
}

void Coordinator::handle(NodeId /*from*/, const Admit& request, const Then<Admit::Reply>& then) {
    // Checked before it is logged, so that strangers cannot grow the log.
    const store::Invitation invitation =
        check_join(replica_.state(), request.join, context_.environment.wall());
    decisions_.request(
        request.join, or_fail(then, [this, then, invitation](std::uint64_t) {
            then(Admit::Reply{context_.view.roster(), invitation.attributes, invitation.settings});
        }));
}

void Coordinator::handle(NodeId /*from*/, GetStatus /*request*/, const Then<GetStatus::Reply>& then) {
    const store::Roster& roster = context_.view.roster();
    api::Status::Reply reply{.coordinator = roster.name_of(context_.self)};
    for (const auto& member : roster.members) reply.nodes.push_back(dispatcher_.status_of(member.first));
    then(std::move(reply));
}

void Coordinator::handle(NodeId /*from*/, GetSettings /*request*/, const Then<GetSettings::Reply>& then) {
    then(context_.view.roster().settings);
}

void Coordinator::handle(NodeId /*from*/, GetEvents request, const Then<GetEvents::Reply>& then) {
    std::vector<store::Event> events = queue_.events(request.after, events_per_page);
    for (store::Event& event : events) event.reason = {};
    then(std::move(events));
}

void Coordinator::handle(NodeId /*from*/, const ListJobs& request, const Then<ListJobs::Reply>& then) {
    api::JobPage page = list_jobs(request, context_, queue_, batches_, dispatcher_.scheduler());
    for (job::PlainAd& ad : page.jobs) {
        if (!ad.contains("CompletionDate")) continue;
        const std::string trouble = courier_.trouble(*ad.at("ClusterId").get<std::int64_t>());
        if (!trouble.empty()) ad["ResultNote"] = {"its batch's results cannot all be delivered: " + trouble};
    }
    then(std::move(page));
}

void Coordinator::handle(NodeId from, Await request, const Then<Await::Reply>& then) {
    watchers_.await(from, std::move(request), then);
}

void Coordinator::handle(NodeId /*from*/, const Locate& request, const Then<Locate::Reply>& then) {
    watchers_.locate(request, then);
}

void Coordinator::handle(NodeId from, const ReviewPins& request, const Then<ReviewPins::Reply>& then) {
    ReviewPins::Reply reply;
    for (const store::PinId pin : request.pins) {
        const auto verdict = reply.verdicts.emplace_back(queue_.verdict(pin, context_.environment.wall()));
        if (verdict != store::Verdict::copy_again || reply.lone_copies.size() >= lone_copies_per_review)
            continue;
        if (store::FileSet set = queue_.pinned(pin); set.holders.front() == from)
            reply.lone_copies.emplace_back(pin, std::move(set));
    }
    then(std::move(reply));
}

}  // namespace grid::node
