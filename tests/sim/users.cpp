#include "tests/sim/users.hpp"

namespace grid::sim {
namespace {

using node::or_fail;
using store::EventKind;

constexpr std::size_t inline_size = 30, blob_size = 6 * kib, two_chunks = store::chunk_bytes + 100;
// Too much for one proposal.
constexpr std::size_t staged_size = 300 * kib;
// Their names alone make a manifest too long for the log.
constexpr std::size_t many_files = 300;

Submission random_submission(World& world) {
    Submission wish{.delivers = world.chance(75), .shares_log = world.chance(40)};
    wish.count = world.one_of<job::Proc>({1, 2, 5, 12});
    wish.input_bytes = world.one_of({inline_size, blob_size});
    wish.program = {.run_time = world.one_of<Millis>({20ms, 500ms, 3s, 12s}),
                    .inputs = world.below(3),
                    .stdout_bytes = world.one_of({inline_size, blob_size}),
                    .outputs = world.below(3),
                    .output_bytes = world.one_of({inline_size, blob_size}),
                    .collides = world.chance(40),
                    .stumbles = world.chance(20)};
    wish.attributes["RequestCpus"] = world.one_of({"1", "1", "2"});

    // At most one costly trait each, so that a seed stays quick.
    switch (world.below(20)) {
        case 0: wish.input_bytes = two_chunks; break;
        case 1: wish.program.inputs = many_files, wish.input_bytes = 1; break;
        case 2: wish.count = 2, wish.program.output_bytes = two_chunks; break;
        case 3: wish.count = 1, wish.program.stdout_bytes = two_chunks; break;
        case 4: wish.count = 2, wish.program.outputs = many_files, wish.program.output_bytes = 10; break;
        case 5: wish.count = 60, wish.program = {.run_time = 20ms}; break;  // workers hold these ahead
        case 6: wish.count = 2, wish.program.run_time = 1min; break;
        case 7: wish.attributes["JobStatus"] = "5"; break;  // on hold
        case 8:
            wish.count = 1, wish.attributes["Notes"] = classad::quote(std::string(staged_size, 'x'));
            break;
        default: break;
    }
    return wish;
}

}  // namespace

Users::Users(Pool& pool) : pool_(pool), world_(pool.world) {
    world_.every(2s, [this] {
        for (const Batch& batch : batches_) {
            if (batch.id != 0 && batch.submission.delivers) delivery_of(batch).check_user_log();
        }
    });
}

Delivery Users::delivery_of(const Batch& batch) {
    return {world_, batch.submission, batch.id, pool_.history.of(batch.id), batch.home.folders()};
}

void Users::excuse(const Error& error) {
    // A deposed coordinator may not know of a batch yet, and a stopped attempt's output is not kept.
    const std::set<std::string> expected{Machine::node_lost, "unavailable", "timeout", "not_found"};
    world_.note("user", error.message);
    const auto says = [&](const char* words) { return error.message.find(words) != std::string::npos; };
    world_.require(expected.contains(error.code) || says("pretend disk") || says("no machine that answers"),
                   "a user was told: {} ({})", error.message, error.code);
}

void Users::submit(Submission submission, Machine& home) {
    submission.key = fmt::format("batch-{}", batches_.size());
    send(batches_.emplace_back(Batch{std::move(submission), home}));
}

void Users::submit_something() {
    Submission submission = random_submission(world_);
    submit(std::move(submission), pool_.any());
}

void Users::send(Batch& batch) {
    Machine& machine = batch.submission.delivers ? batch.home : pool_.any();
    const auto failed = [this, &batch](const Error& error) {
        excuse(error);
        if (batch.id == 0) world_.after(world_.between(100ms, 3s), [this, &batch] { send(batch); });
    };
    const auto answered =
        or_fail(failed, [this, &batch](const api::Submit::Reply& reply) { accepted(batch, reply); });
    machine.ask(batch.submission.upload(), or_fail(failed, [&batch, &machine, answered](Done) {
                    machine.ask(batch.submission.submit(), answered);
                }));
}

void Users::accepted(Batch& batch, const api::Submit::Reply& reply) {
    world_.note("user",
                fmt::format("{} of {} is batch {}", batch.submission.key, batch.home.name(), reply.cluster));
    world_.require(batch.id == 0 || batch.id == reply.cluster, "batch {} was queued again", batch.id);
    batch.id = reply.cluster;
    world_.require(reply.jobs == batch.submission.count &&
                       reply.jobs == pool_.history.count(batch.id, EventKind::submitted),
                   "batch {} was accepted, but the log does not have its jobs once", batch.id);
}

void Users::meddle() {
    if (batches_.empty()) return;
    Batch& batch = *std::next(batches_.begin(), static_cast<std::ptrdiff_t>(world_.below(batches_.size())));
    if (batch.id == 0) return;
    Machine& machine = pool_.any();
    const store::JobId job{batch.id, static_cast<job::Proc>(world_.below(batch.submission.count))};
    const api::JobAction some{{world_.chance(60) ? job.text() : std::to_string(batch.id)}};
    const auto shrug = [this](const auto& reply) {
        if (!reply) excuse(reply.error());
    };
    switch (world_.below(12)) {
        case 0: return machine.ask(api::Hold{some}, shrug);
        case 1: return machine.ask(api::Release{{.all = true}}, shrug);
        case 2: batch.removal_asked = true; return machine.ask(api::Remove{{{job.text()}}}, shrug);
        case 3: return machine.ask(api::Jobs{}, shrug);
        case 4: return machine.ask(api::History{}, shrug);
        case 5: return send(batch);
        case 6: return wait(batch, machine);
        case 7:
        case 8: return wait(batch, batch.home);
        default: return read_stdout(batch, job, {.id = job.text(), .follow = world_.chance(50)});
    }
}

void Users::wait(Batch& batch, Machine& machine) {
    const auto answered = [this, &batch, &machine](const api::Wait::Reply& reply) {
        if (reply.held > 0) return;
        world_.require(reply.succeeded + reply.failed == pool_.history.count(batch.id, EventKind::finished) &&
                           reply.succeeded + reply.failed + reply.removed == batch.submission.count,
                       "the wait for batch {} ended with the wrong counts", batch.id);
        world_.require(reply.removed == 0 || batch.removal_asked, "nobody removed jobs of batch {}",
                       batch.id);
        if (&machine != &batch.home) return;
        batch.awaited = true;
        if (!batch.submission.delivers) return;
        world_.require(delivery_of(batch).check_user_log(), "the user log of batch {} lacks events",
                       batch.id);
        delivery_of(batch).check_files();
    };
    machine.ask(api::Wait{{std::to_string(batch.id)}, 10},
                or_fail(std::bind_front(&Users::excuse, this), answered));
}

void Users::read_stdout(const Batch& batch, store::JobId job, api::Logs request) {
    const auto answered = [this, &batch, job, request](const api::Logs::Reply& reply) mutable {
        if (reply.data.empty()) return;
        const auto& history = pool_.history.of(job.batch);
        const auto start = std::ranges::find_if(history, [&](const History::Happening& each) {
            return each.event.kind == EventKind::started && each.event.first == job.proc &&
                   each.attempt->ordinal == reply.attempt;
        });
        const std::string all =
            start == history.end() ? "" : batch.submission.program.printed(start->event.attempt_id());
        world_.require(all.substr(std::min(request.offset, all.size()), reply.data.size()) == reply.data,
                       "the output of job {} is not that of its attempt {}", job.text(), reply.attempt);
        request.offset = reply.next_offset;
        request.attempt = reply.attempt;
        if (!reply.end) read_stdout(batch, job, request);
    };
    pool_.any().ask(request, or_fail(std::bind_front(&Users::excuse, this), answered));
}

void Users::see_through() {
    for (Batch& batch : batches_) batch.awaited = false;
    Millis next_try{};
    pool_.await(
        [&]() -> std::string {
            const auto open = std::ranges::find(batches_, false, &Batch::awaited);
            if (open == batches_.end()) return "";
            if (world_.now() >= next_try) {
                next_try = world_.now() + 2s;
                pool_.any().ask(api::Release{{.all = true}}, [](const auto& /*reply*/) {});
                for (Batch& batch : batches_) {
                    if (batch.id != 0 && !batch.awaited) wait(batch, batch.home);
                }
            }
            return fmt::format("{} (batch {}) has not ended or is not delivered", open->submission.key,
                               open->id);
        },
        20min);
}

}  // namespace grid::sim
