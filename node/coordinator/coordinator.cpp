#include "node/coordinator/coordinator.hpp"

#include "node/coordinator/telling.hpp"
#include "node/coordinator/trust.hpp"
#include "node/transfer/holders.hpp"
#include "store/queue/answers.hpp"

namespace grid::node {
namespace {

// With up to 6 KiB for each, a reply stays well inside one message.
constexpr std::size_t mended_per_review = 256;
constexpr std::size_t batches_matched_per_request = 20;

const store::Amend* amendment_in(const store::Command& command) {
    if (const auto* retry = std::get_if<store::Retry>(&command)) return retry;
    return std::get_if<store::Amend>(&command);
}

// Empty unless the batch's first waiting job asks for more time than the pool allows it.
std::string time_warning(store::BatchId id, const Sources& sources) {
    const store::PoolSettings& settings = sources.context.view.roster().settings;
    const auto batch = settings.allowances.empty() ? std::nullopt : sources.queue.batch(id);
    if (!batch) return "";
    const Millis allowed =
        std::min(settings.allowance_of(batch->owner).max_time.value_or(Millis::max()),
                 settings.allowance_of(batch->owner, batch->person).max_time.value_or(Millis::max()));
    if (allowed == Millis::max()) return "";
    const auto idle = first_span(sources.queue, id, *batch, store::JobState::idle);
    const store::JobId job{id, idle ? idle->first : 0};
    const auto wanted = job::time_limit_of(sources.batches.get(id).ad(id, job.proc));
    if (wanted.value_or(0ms) <= allowed) return "";
    return fmt::format("job {} asks for {}, but the pool's max_time will stop it after {}", job.text(),
                       format_duration(*wanted), format_duration(allowed));
}

// Or a later account of that name would get the results, and lend the jobs its secrets.
void check_nothing_to_file(const std::string& user, const store::Queue& queue) {
    std::vector<store::BatchId> open = queue.undelivered();
    queue.each_unfinished(0, [&](store::BatchId id, std::string_view owner) {
        if (owner == user) open.push_back(id);
        return true;
    });
    for (const store::BatchId id : open) {
        if (const auto batch = queue.batch(id); batch && batch->owner == user && batch->to_folder)
            throw Error{fmt::format("batch {} of {} has not ended", id, user), "stop it first"};
    }
}

// Those whose jobs may ask for something new because of it.
std::set<store::BatchId> batches_to_match(const store::Command& command) {
    if (const auto* accept = std::get_if<store::Accept>(&command)) return {accept->last.batch};
    std::set<store::BatchId> batches;
    if (const store::Amend* amend = amendment_in(command)) {
        for (const job::Selector& selector : amend->jobs) {
            if (batches.size() < batches_matched_per_request) batches.insert(selector.batch);
        }
    }
    return batches;
}

}  // namespace

Coordinator::Coordinator(Context& context, store::Replica& replica)
    : context_(context),
      replica_(replica),
      queue_(replica.state()),
      batches_(queue_),
      decisions_(replica),
      dispatcher_(context, replica.state(), batches_, decisions_),
      courier_(context, queue_, decisions_, [this](store::BatchId id) { reader_.has_news(id); }),
      reader_({context, queue_, batches_, *this}),
      steward_(context, replica, decisions_, [this](store::BatchId id) { return dispatcher_.awaited(id); }),
      librarian_(context, replica.state()) {
    if (store::read_roster(replica.state()).members.empty()) {
        const store::Roster& first = context.view.roster();
        decisions_.request(store::Found{first.pool, first.members.at(context.self), first.format},
                           [](const Result<std::uint64_t>&) {});
    }
}

void Coordinator::serve(Calls& calls, std::unique_ptr<Coordinator>& office) {
    const auto forward = [&office](NodeId from, auto request, const auto& then) {
        if (!office) return then(stepped_down());
        if constexpr (requires { office->reader_.answer(from, request, then); }) {
            office->reader_.answer(from, std::move(request), then);
        } else if constexpr (requires { office->steward_.answer(from, request, then); }) {
            office->steward_.answer(from, std::move(request), then);
        } else if constexpr (requires { office->librarian_.answer(from, request, then); }) {
            office->librarian_.answer(from, std::move(request), then);
        } else {
            office->handle(from, std::move(request), then);
        }
    };
    const auto serve_all = [&]<class... Request>() { (calls.serve<Request>(forward), ...); };
    serve_all.operator()<Propose, Admit, Dismiss, ListInvitations, Barrier, GetStatus, GetSettings, GetEvents,
                         GetSubmission, ListJobs, ListBatches, Explain, GetUsage, Await, Locate, ReviewPins,
                         FindImage, ListImages, ClaimPull, FindBatches, GetOriginal, GetProfiles,
                         GetAuthority, ListFolder, Foresee>();
    calls.listen<Report>([&office](NodeId from, Report report) {
        if (office) office->dispatcher_.on_report(from, std::move(report));
    });
}

void Coordinator::tick() {
    dispatcher_.tick();
    courier_.tick();
    steward_.tick();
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
        if (const auto* abandoned = std::get_if<store::Abandon>(&command)) touched.insert(abandoned->batch);
        if (const auto* collected = std::get_if<store::Collect>(&command)) touched.insert(collected->batch);
    }
    for (const store::BatchId id : touched) {
        courier_.has_news(id);
        reader_.has_news(id);
    }
}

void Coordinator::check_quota(const store::Reserve& request) const {
    const store::Roster& roster = context_.view.roster();
    if (roster.format < 2 || request.bytes == 0) return;
    const std::uint64_t used = queue_.usage(request.owner);
    if (used + request.bytes <= roster.settings.quota || queue_.accepted_as(request)) return;
    throw Error{
        fmt::format("the inputs take {}, and the pool already keeps {} of the {} that it may for {}",
                    format_size(request.bytes), format_size(used), format_size(roster.settings.quota),
                    request.owner),
        "let your batches end, `grid fetch` the results that wait, or ask for `grid config set quota SIZE`",
        "quota"};
}

void Coordinator::check(const Propose& request) {
    const store::Command& command = request.command;
    const store::Roster& roster = context_.view.roster();
    if (const auto* reserve = std::get_if<store::Reserve>(&command)) check_quota(*reserve);
    if (const auto* configure = std::get_if<store::Configure>(&command))
        roster.settings_with(configure->changes);
    if (std::holds_alternative<store::Collect>(command)) roster.require_format(2, "giving up results");
    if (std::holds_alternative<store::KeepLogs>(command))
        roster.require_format(3, "keeping a stopped job's logs");
    if (std::holds_alternative<store::Drain>(command) || std::holds_alternative<store::KnowImage>(command) ||
        std::holds_alternative<store::ForgetImage>(command) ||
        std::holds_alternative<store::SaveCheckpoint>(command))
        roster.require_format(4, "keeping images, drains and checkpoints");
    if (const auto* act = std::get_if<store::Act>(&command);
        act != nullptr && act->verb == store::Verb::vacate)
        roster.require_format(4, "vacating jobs");
    if (const auto* end = std::get_if<store::EndDag>(&command)) {
        roster.require_format(4, "running a DAG");
        if (queue_.batch_of({end->batch}).count != 1 ||
            !batches_.get(end->batch).jobs.batch().shared.contains(job::attribute::dag))
            throw Error{fmt::format("batch {} stands for no DAG", end->batch), "`grid rm` ends other jobs"};
    }
    if (store::is_from_format_6(command)) roster.require_format(6, "the web page");
    if (const auto* closing = std::get_if<store::CloseProfile>(&command))
        check_nothing_to_file(closing->user, queue_);
    if (const auto* image = std::get_if<store::KnowImage>(&command)) librarian_.check(*image);
    // A large change is proposed again for each of its steps.
    if (const store::Amend* amend = amendment_in(command);
        amend != nullptr && !store::has_begun(replica_.state(), amend->request)) {
        roster.require_format(3, "changing jobs");
        batches_.check(*amend);
        dispatcher_.check(*amend);
    }
    if (const auto* accept = std::get_if<store::Accept>(&command);
        accept != nullptr && request.check_dependencies)
        dispatcher_.check(*accept);
}

// A machine that has restarted may no longer know which member it was.
void Coordinator::correct_rank(NodeId from, store::KeepLogs& kept) const {
    const auto attempt = queue_.attempt(kept.attempt);
    if (!attempt) return;
    const auto own = std::ranges::find(attempt->placements, from, &store::Placement::node);
    if (own != attempt->placements.end()) kept.rank = own->rank;
}

std::string Coordinator::mismatch(const std::set<store::BatchId>& batches) {
    for (const store::BatchId id : batches) {
        std::string warning = dispatcher_.scheduler().mismatch(id, context_.environment.wall());
        if (warning.empty()) warning = time_warning(id, {context_, queue_, batches_, *this});
        if (!warning.empty()) return warning;
    }
    return "";
}

void Coordinator::handle(NodeId from, Propose request, const Then<Propose::Reply>& then) {
    check_proposer(context_.view.roster(), replica_.state(), from, request.command);
    check(request);
    if (auto* kept = std::get_if<store::KeepLogs>(&request.command)) correct_rank(from, *kept);
    const bool reserves = std::holds_alternative<store::Reserve>(request.command);
    const auto answered = [this, then, reserves,
                           batches = batches_to_match(request.command)](std::uint64_t answer) {
        then(Propose::Reply{answer, answer == 0 || (answer & store::more_to_do) != 0 ? "" : mismatch(batches),
                            reserves && queue_.batch(answer)});
    };
    decisions_.request(std::move(request.command), or_fail(then, answered));
}

void Coordinator::handle(NodeId /*from*/, GetStatus /*request*/, const Then<GetStatus::Reply>& then) {
    const store::Roster& roster = context_.view.roster();
    api::Status::Reply reply{.coordinator = roster.name_of(context_.self)};
    for (const auto& member : roster.members) reply.nodes.push_back(dispatcher_.status_of(member.first));
    then(std::move(reply));
}

void Coordinator::handle(NodeId from, const Foresee& request, const Then<Foresee::Reply>& then) {
    then(dispatcher_.scheduler().foresee(request.description, from, request.owner, request.person,
                                         context_.environment.wall()));
}

void Coordinator::handle(NodeId /*from*/, Barrier /*request*/, const Then<Barrier::Reply>& then) {
    decisions_.barrier(
        or_fail(then, [then, term = replica_.term(), self = context_.self](store::Index index) {
            then(Barrier::Reply{{term, index}, self});
        }));
}

void Coordinator::handle(NodeId from, const GetSubmission& request, const Then<GetSubmission::Reply>& then) {
    const store::BatchRecord batch = queue_.batch_of({request.batch});
    context_.calls.check_user(from, batch.owner);
    then(GetSubmission::Reply{queue_.description_part(request.batch, batch.digest, request.part), batch,
                              queue_.inputs(request.batch)});
}

void Coordinator::handle(NodeId from, const ReviewPins& request, const Then<ReviewPins::Reply>& then) {
    const View& view = context_.view;
    ReviewPins::Reply reply;
    for (const store::PinId pin : request.pins) {
        const auto verdict = reply.verdicts.emplace_back(queue_.verdict(pin, context_.environment.wall()));
        if (verdict != store::Verdict::keep || reply.to_mend.size() >= mended_per_review) continue;
        store::FileSet set = queue_.pinned(pin);
        const auto mender =
            std::ranges::find_if(set.holders, [&](NodeId holder) { return view.alive(holder); });
        const bool may_know = view.roster().trusts(from) || std::ranges::count(set.holders, from) > 0;
        if (mender == set.holders.end() || !may_know) continue;
        if (request.doubted.contains(pin) || (*mender == from && !next_holders(view, set.holders).empty()))
            reply.to_mend.emplace_back(pin, std::move(set));
    }
    then(std::move(reply));
}

std::optional<Millis> Coordinator::starts_in(store::JobId id) {
    if (dispatcher_.withheld(id)) return std::nullopt;
    return dispatcher_.scheduler().starts_in(id, context_.environment.wall());
}

api::Prospects Coordinator::prospects(store::JobId id) {
    if (dispatcher_.withheld(id)) return {wait_reason(id)};
    return dispatcher_.scheduler().prospects(id, context_.environment.wall());
}

std::optional<Millis> Coordinator::ends_in(store::BatchId id) {
    return dispatcher_.scheduler().ends_in(id, context_.environment.wall());
}

std::vector<api::UsageRow> Coordinator::standings() {
    std::vector<api::UsageRow> rows;
    for (const Scheduler::Standing& now : dispatcher_.scheduler().standings(context_.environment.wall())) {
        rows.push_back({.owner = now.owner,
                        .person = now.person,
                        .cpu_seconds = now.unrecorded.cpu_seconds,
                        .gpu_seconds = now.unrecorded.gpu_seconds,
                        .memory_mb_seconds = now.unrecorded.memory_mb_seconds,
                        .waiting = now.waiting,
                        .running = now.running,
                        .cpus = now.resources.cpus,
                        .gpus = now.resources.gpus,
                        .memory_mb = now.resources.memory_mb,
                        .share = now.share,
                        .past_share = now.past_share});
    }
    return rows;
}

}  // namespace grid::node
