#include "node/coordinator/bench.hpp"

#include <algorithm>
#include <cmath>

namespace grid::node {
namespace {

using store::BatchId;

// Failures in a row that make a suspect, and pieces of evidence that bench one.
constexpr std::uint32_t several = 3;
constexpr double by_chance = 0.01;
// A batch that has succeeded nowhere, and fails on more machines than this, is probably broken itself.
constexpr std::size_t max_unproven_suspects = 2;
constexpr std::uint32_t max_pause_doublings = 4, max_bench_doublings = 6, max_mistrials = 20;
constexpr std::size_t max_suspects = 10'000, max_evidence = 64, max_people_watched = 1000;

Millis doubled(Millis first, std::uint32_t times, std::uint32_t most) {
    return first * (1U << std::min(times, most));
}

}  // namespace

void Bench::add_batch(BatchId id, Person person) { batches_[id].person = std::move(person); }

void Bench::remove_batch(BatchId id) {
    batches_.erase(id);
    pausing_.erase(id);
    changes_.batches.erase(id);
}

// That so many would fail in a row, going by how often the batch fails on machines that work.
bool Bench::is_unlikely(const Batch& batch, std::uint32_t failures) {
    const auto own = static_cast<double>(batch.own_failures);
    return std::pow(own / std::max(1.0, own + static_cast<double>(batch.successes)), failures) < by_chance;
}

bool Bench::is_suspicious(const Batch& batch, const Streak& streak) {
    return streak.length >= several << batch.mistrials && is_unlikely(batch, streak.length);
}

const Bench::Sentence* Bench::sentence_for(NodeId node, const Person& person) const {
    const auto record = records_.find(node);
    if (record == records_.end()) return nullptr;
    const auto& sentences = record->second.sentences;
    const auto whole = sentences.find(Scope{}), personal = sentences.find(person);
    if (whole != sentences.end() && (whole->second.until || personal == sentences.end()))
        return &whole->second;
    return personal == sentences.end() ? nullptr : &personal->second;
}

bool Bench::failed(const Failure& failure, Millis now) {
    const BatchId id = failure.job.batch;
    Batch& batch = batches_.at(id);
    Streak& streak = batch.streaks[failure.node];
    const Sentence* sentence = sentence_for(failure.node, batch.person);
    const bool was_trial = batch.trial && batch.trial->job == failure.job;
    if (was_trial) close_trial(batch, failure);
    ++streak.length;
    streak.cause = failure.cause;
    streak.others = failure.others;

    // No job is excused twice by one machine, so none can go round for ever.
    const bool can_move = !failure.others.empty() && !streak.jobs.contains(failure.job.proc);
    const bool at_fault = streak.at_fault || (sentence != nullptr && sentence->until);
    const bool doubted = (sentence != nullptr && batch.mistrials == 0) ||
                         (batch.successes > 0 && is_suspicious(batch, streak));
    const bool is_trial = can_move && !at_fault && doubted && failure.final && !batch.trial && !was_trial;
    const bool excused = is_trial || (can_move && at_fault);
    if (is_trial) batch.trial = {failure.job, failure.node};
    if (!failure.others.empty() && (excused || batch.suspects < max_suspects)) {
        const Suspect suspect{++serial_, failure.final && !excused, failure.spends_retry && !excused};
        if (streak.jobs.insert_or_assign(failure.job.proc, suspect).second) ++batch.suspects;
    }
    // If this ends it, an earlier failure that is found to be a machine's fault still earns it another run.
    for (auto& [node, other] : batch.streaks) {
        const auto earlier = other.jobs.find(failure.job.proc);
        if (node != failure.node && earlier != other.jobs.end())
            earlier->second.final = earlier->second.spent_retry && failure.final && !excused;
    }
    review_pauses(id, batch, failure.node, now);
    return excused;
}

// The job has failed again. Unless that was a bad machine's doing too, it takes more to try another.
void Bench::close_trial(Batch& batch, const Failure& failure) {
    batch.trial.reset();
    if (!batch.streaks.at(failure.node).at_fault)
        batch.mistrials = std::min(batch.mistrials + 1, max_mistrials);
}

void Bench::open_trial(BatchId id, Batch& batch) {
    for (auto& [node, streak] : batch.streaks) {
        if (batch.trial) return;
        if (streak.at_fault || !is_suspicious(batch, streak)) continue;
        const auto job =
            std::ranges::find_if(streak.jobs, [](const auto& each) { return each.second.final; });
        if (job == streak.jobs.end()) continue;
        job->second.final = job->second.spent_retry = false;
        batch.trial = changes_.reruns.emplace_back(Rerun{{id, job->first}, node});
    }
}

// A machine that fails at once is always free, and would eat a sweep before any job had ended elsewhere.
void Bench::review_pauses(BatchId id, Batch& batch, NodeId failed_on, Millis now) {
    const std::size_t failing = batch.streaks.size();
    for (auto& [node, streak] : batch.streaks) {
        const bool stands_out = is_suspicious(batch, streak) && 2 * failing <= streak.others.size() + 1 &&
                                (batch.successes > 0 || failing <= max_unproven_suspects);
        const bool pause = !streak.others.empty() && (streak.at_fault || stands_out);
        if (pause && !streak.paused_until && node == failed_on) {
            streak.paused_until = now + doubled(lease_ / 3, streak.pauses++, max_pause_doublings);
            pausing_.insert(id);
        } else if (!pause && streak.paused_until) {
            streak.paused_until.reset();
        } else {
            continue;
        }
        changes_.batches.insert(id);
    }
}

void Bench::succeeded(store::JobId job, NodeId node, Millis now) {
    Batch& batch = batches_.at(job.batch);
    ++batch.successes;
    credit(node, batch.person);
    if (const auto ended = batch.streaks.extract(node)) {
        batch.own_failures += ended.mapped().at_fault ? 0 : ended.mapped().length;
        batch.suspects -= ended.mapped().jobs.size();
        if (ended.mapped().paused_until) changes_.batches.insert(job.batch);
    }
    batch.refunds.erase(job.proc);
    if (batch.trial && batch.trial->job == job) batch.trial.reset();

    for (auto& [suspect, streak] : batch.streaks) {
        const auto failure = streak.jobs.extract(job.proc);
        if (failure.empty()) continue;
        --batch.suspects;
        ++streak.cleared;
        if (is_unlikely(batch, std::max(streak.cleared, several))) {
            accuse(suspect, {failure.mapped().failed_at, batch.person},
                   fmt::format("{} {}", job.text(), streak.cause), now);
        }
    }
    for (const auto& [suspect, streak] : batch.streaks) {
        if (streak.cleared == 0 || streak.at_fault || !is_suspicious(batch, streak)) continue;
        blame(job.batch, batch, suspect);
        review_pauses(job.batch, batch, suspect, now);
    }
    if (pausing_.contains(job.batch)) review_pauses(job.batch, batch, no_node, now);
    open_trial(job.batch, batch);
}

// Undoes what the machine has done to the batch's jobs.
void Bench::blame(BatchId id, Batch& batch, NodeId node) {
    const auto streak = batch.streaks.find(node);
    if (streak == batch.streaks.end() || std::exchange(streak->second.at_fault, true)) return;
    for (auto& [proc, suspect] : streak->second.jobs) {
        if (suspect.final) {
            changes_.reruns.push_back({{id, proc}, node});
        } else if (suspect.spent_retry) {
            ++batch.refunds[proc];
        }
        suspect.final = suspect.spent_retry = false;
    }
}

void Bench::credit(NodeId node, const Person& person) {
    Record& record = records_[node];
    if (record.last_success_of.size() >= max_people_watched)
        record = {.sentences = std::move(record.sentences)};
    record.last_success = record.last_success_of[person] = ++serial_;
    auto& sentences = record.sentences;
    if (const auto own = sentences.find(person); own != sentences.end() && !own->second.until)
        sentences.erase(own);
    const auto whole = sentences.find(Scope{});
    if (whole == sentences.end()) return;
    const Scope accuser = whole->second.accuser;
    if (accuser && accuser != person) {
        // It works for others, so one person's jobs must not keep it from them.
        sentences[accuser] = std::move(whole->second);
        note_change(node, accuser);
    } else if (whole->second.until) {
        return;
    }
    sentences.erase(whole);
}

void Bench::accuse(NodeId node, const Evidence& evidence, const std::string& example, Millis now) {
    Record& record = records_[node];
    const Sentence* last = sentence_for(node, evidence.person);
    if (const auto whole = record.sentences.find(Scope{});
        whole != record.sentences.end() && whole->second.until && whole->second.accuser != evidence.person) {
        note_change(node, std::exchange(whole->second.accuser, {}));
    }
    if (last != nullptr && (last->until || evidence.failed_at < last->served_at)) return;
    if (record.evidence.size() >= max_evidence) record.evidence.erase(record.evidence.begin());
    record.evidence.push_back(evidence);

    std::uint32_t unrelieved = 0, personal = 0;
    std::set<Person> accusers;
    for (const Evidence& each : record.evidence) {
        const auto relieved = record.last_success_of.find(each.person);
        if (relieved != record.last_success_of.end() && relieved->second > each.failed_at) continue;
        personal += each.person == evidence.person ? 1 : 0;
        if (each.failed_at < record.last_success) continue;
        ++unrelieved;
        accusers.insert(each.person);
    }
    const bool works_for_others = accusers.size() == 1 && record.sentences.contains(evidence.person);
    const bool whole = unrelieved >= (record.sentences.contains(Scope{}) ? 1 : several) && !works_for_others;
    if (!whole && personal < (last != nullptr ? 1 : several)) return;

    const Scope scope = whole ? Scope{} : evidence.person;
    Sentence& sentence = record.sentences[scope];
    sentence.reason = fmt::format("jobs fail on it and then succeed elsewhere (job {})", example);
    sentence.until = now + doubled(2 * lease_, sentence.times++, max_bench_doublings);
    const bool alone = accusers.size() == 1 && (sentence.times == 1 || sentence.accuser == evidence.person);
    sentence.accuser = alone ? evidence.person : Scope{};
    std::erase_if(record.evidence, [&](const Evidence& each) { return whole || each.person == scope; });
    note_change(node, whole ? sentence.accuser : scope);
    for (auto& [id, batch] : batches_) {
        if (whole || batch.person == scope) blame(id, batch, node);
    }
}

void Bench::note_change(NodeId node, const Scope& scope) {
    changes_.machines.insert(node);
    if (!scope) return;
    for (const auto& [id, batch] : batches_) {
        if (batch.person == scope) changes_.batches.insert(id);
    }
}

void Bench::drop(BatchId id, store::Proc first, store::Proc end) {
    const auto found = batches_.find(id);
    if (found == batches_.end()) return;
    Batch& batch = found->second;
    for (auto& [node, streak] : batch.streaks) {
        batch.suspects -= streak.jobs.size();
        streak.jobs.erase(streak.jobs.lower_bound(first), streak.jobs.lower_bound(end));
        batch.suspects += streak.jobs.size();
    }
    if (batch.trial && batch.trial->job.proc >= first && batch.trial->job.proc < end) batch.trial.reset();
}

void Bench::tick(Millis now) {
    std::erase_if(pausing_, [&](BatchId id) {
        bool none_left = true;
        for (auto& [node, streak] : batches_.at(id).streaks) {
            if (streak.paused_until && now >= *streak.paused_until) {
                streak.paused_until.reset();
                changes_.batches.insert(id);
            }
            none_left = none_left && !streak.paused_until;
        }
        return none_left;
    });
    for (auto& [node, record] : records_) {
        for (auto& [scope, sentence] : record.sentences) {
            if (!sentence.until || now < *sentence.until) continue;
            sentence.until.reset();
            sentence.served_at = ++serial_;
            note_change(node, scope ? scope : sentence.accuser);
        }
    }
}

std::uint32_t Bench::take_refund(store::JobId job) {
    const auto refund = batches_.at(job.batch).refunds.extract(job.proc);
    return refund.empty() ? 0 : refund.mapped();
}

std::vector<NodeId> Bench::suspects(BatchId id) const {
    std::vector<NodeId> nodes;
    for (const auto& streak : batches_.at(id).streaks) nodes.push_back(streak.first);
    return nodes;
}

std::map<NodeId, std::string> Bench::bars(BatchId id) const {
    const Batch& batch = batches_.at(id);
    std::map<NodeId, std::string> found;
    for (const auto& [node, streak] : batch.streaks) {
        if (streak.paused_until) found[node] = "resting from this batch, whose jobs keep failing on it";
    }
    for (const auto& [node, record] : records_) {
        for (const auto& [scope, sentence] : record.sentences) {
            if (sentence.until && (scope ? scope : sentence.accuser) == batch.person)
                found[node] = "benched for this person: " + sentence.reason;
        }
    }
    return found;
}

std::optional<Bench::Notice> Bench::notice(NodeId node) const {
    const auto record = records_.find(node);
    if (record == records_.end()) return std::nullopt;
    for (const auto& [scope, sentence] : record->second.sentences) {
        if (!sentence.until) continue;
        const std::string whom = scope ? fmt::format(" for {}{}", scope->owner,
                                                     scope->name.empty() ? "" : " (" + scope->name + ")")
                                       : "";
        return Notice{fmt::format("benched{}: {}", printable(whom), sentence.reason), *sentence.until, !scope,
                      !scope && !sentence.accuser};
    }
    return std::nullopt;
}

}  // namespace grid::node
