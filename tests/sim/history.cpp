#include "tests/sim/history.hpp"

namespace grid::sim {
namespace {

using store::EventKind;

std::size_t hash_of_rows(const store::Table& table) {
    std::size_t hash = 0;
    table.scan({}, {}, [&](std::string_view key, std::string_view value) {
        for (const auto part : {key, value}) hash = hash * 31 + std::hash<std::string_view>{}(part);
        return true;
    });
    return hash;
}

}  // namespace

void History::observe(Machine& machine) {
    store::Replica& replica = machine.node().replica();
    const store::Index applied = replica.applied();
    if (std::exchange(observed_[machine.id()], applied) == applied) return;
    const std::size_t state = hash_of_rows(replica.state());
    world_.require(states_.try_emplace(applied, state).first->second == state,
                   "{} differs from another replica at index {}", machine.name(), applied);

    const store::Queue queue(replica.state());
    for (const store::Event& event : queue.events(last_event_, SIZE_MAX)) learn(queue, event);
}

void History::learn(const store::Queue& queue, const store::Event& event) {
    constexpr std::array kinds{"submitted", "started", "requeued", "finished", "held", "released", "removed"};
    const store::AttemptId id = event.attempt_id();
    world_.note("log", fmt::format("{} {} job(s) from {} {}", kinds.at(static_cast<std::size_t>(event.kind)),
                                   event.end - event.first, Program::label(id), event.reason.text));
    last_event_ = event.number;
    const Happening& happening = batches_[event.batch].emplace_back(Happening{event, queue.attempt(id)});

    for (store::JobId job = id.job; job.proc < event.end; ++job.proc) {
        world_.require(!ended_.contains(job), "job {} has an event after its end", job.text());
        if (event.kind == EventKind::finished || event.kind == EventKind::removed) ended_.insert(job);
    }
    world_.require(event.kind != EventKind::held || event.attempt == 0 ||
                       event.reason.text.find("pretend") != std::string::npos,
                   "job {} is held: {}", id.job.text(), event.reason.text);
    if (event.kind == EventKind::submitted) check_copies(queue.inputs(event.batch), id.job);
    if (happening.has_result()) check_copies(happening.attempt->outcomes.front().files, id.job);
}

void History::check_copies(const store::FileSet& files, store::JobId job) {
    world_.require(files.has_blobs() != files.holders.empty(), "the files of {} have no holder", job.text());
    for (const NodeId holder : files.holders) {
        Machine& machine = machine_(holder);
        for (const store::Blob& blob : files.listing ? std::vector{*files.listing} : files.manifest.blobs()) {
            world_.require(machine.blob_disk().has_flushed(blob),
                           "{} counts as a holder of the files of {}, but has not flushed them",
                           machine.name(), job.text());
        }
    }
}

std::size_t History::count(store::BatchId batch, EventKind kind) {
    std::size_t jobs = 0;
    for (const auto& [event, attempt] : of(batch)) jobs += event.kind == kind ? event.end - event.first : 0;
    return jobs;
}

}  // namespace grid::sim
