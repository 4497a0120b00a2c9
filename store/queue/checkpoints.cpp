#include "store/queue/checkpoints.hpp"

#include "store/pool/counter.hpp"

namespace grid::store {
namespace {

std::string key_of(JobId job) { return key(StateKey::checkpoints, job.batch, job.proc); }

auto order_of(const Checkpoint& checkpoint) { return std::pair{checkpoint.attempt, checkpoint.serial}; }

bool is_on_two_machines(const Checkpoint& checkpoint) {
    return !checkpoint.files.has_blobs() || checkpoint.files.holders.size() > 1;
}

auto find_pinned(std::vector<Checkpoint>& kept, PinId pin) {
    return std::ranges::find(
        kept, pin, [&](const Checkpoint& each) { return checkpoint_pin(job_of_checkpoint(pin), each); });
}

// Its attempt is not one that the log has gone past, and it is later than all that are kept.
bool may_be_saved(const Queue& queue, JobId id, const Checkpoint& checkpoint,
                  const std::vector<Checkpoint>& kept) {
    const std::optional<Attempt> latest = queue.latest(id);
    if (latest && (latest->number > checkpoint.attempt ||
                   (latest->number == checkpoint.attempt && latest->phase == Phase::finished)))
        return false;
    return kept.empty() || order_of(checkpoint) > order_of(kept.front());
}

}  // namespace

std::vector<Checkpoint> checkpoints_of(const Table& table, JobId job) {
    return load<std::vector<Checkpoint>>(table, key_of(job)).value_or(std::vector<Checkpoint>{});
}

FileSet pinned_checkpoint(const Table& table, PinId pin) {
    std::vector<Checkpoint> kept = checkpoints_of(table, job_of_checkpoint(pin));
    const auto found = find_pinned(kept, pin);
    return found == kept.end() ? FileSet{} : found->files;
}

bool checkpoint_is_needed(const Table& table, PinId pin) {
    const Queue queue(table);
    const JobId id = job_of_checkpoint(pin);
    const std::optional<BatchRecord> batch = queue.batch(id.batch);
    if (!batch) return id.batch > queue.last_batch_number();
    if (id.proc >= batch->count || queue.job(id).state == JobState::removed) return false;
    std::vector<Checkpoint> kept = checkpoints_of(table, id);
    if (find_pinned(kept, pin) != kept.end()) return true;
    const Checkpoint coming{pin.number, static_cast<std::uint32_t>(pin.job.batch >> checkpoint_shift)};
    // An attempt of a rival epoch will never be heard of.
    const bool is_known =
        queue.attempt({id, pin.number}) || (!batch->finished() && !queue.superseded({id, pin.number}));
    return is_known && may_be_saved(queue, id, coming, kept);
}

// One that is only on its worker never pushes out the last that would outlive that machine.
bool save_checkpoint(Table& table, JobId job, Checkpoint checkpoint, Millis time) {
    const Queue queue(table);
    if (!queue.batch(job.batch) || !queue.attempt({job, checkpoint.attempt})) return false;
    const std::vector<Checkpoint> before = checkpoints_of(table, job);
    if (!may_be_saved(queue, job, checkpoint, before) || queue.job(job).state == JobState::removed)
        return false;
    checkpoint.saved_at = time;
    std::vector<Checkpoint> kept{std::move(checkpoint)};
    const auto safe = std::ranges::find_if(before, is_on_two_machines);
    if (!before.empty()) kept.push_back(safe != before.end() ? *safe : before.front());
    save(table, key_of(job), kept);
    return true;
}

bool add_checkpoint_holder(Table& table, PinId pin, NodeId holder) {
    std::vector<Checkpoint> kept = checkpoints_of(table, job_of_checkpoint(pin));
    const auto found = find_pinned(kept, pin);
    if (found == kept.end()) return false;
    if (std::ranges::count(found->files.holders, holder) == 0) found->files.holders.push_back(holder);
    save(table, key_of(job_of_checkpoint(pin)), kept);
    return true;
}

void erase_checkpoints(Table& table, JobId job) { table.erase(key_of(job)); }

}  // namespace grid::store
