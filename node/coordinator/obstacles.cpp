#include "node/coordinator/obstacles.hpp"

#include "base/codec.hpp"

namespace grid::node {
namespace {

// The same for the same files, wherever they are held.
std::string key_of(store::FileSet inputs) {
    inputs.holders.clear();
    return encode(inputs);
}

}  // namespace

void Obstacles::add_batch(store::BatchId id) {
    const store::BatchRecord record = *queue_.batch(id);
    const store::FileSet inputs = queue_.inputs(id);
    const Batch& batch = batches_[id] = {record.owner, inputs.holders, record.input_bytes};
    scheduler_.set_inputs(id, {key_of(inputs), record.input_bytes, inputs.holders});
    for (const NodeId holder : batch.holders) {
        if (view_.liveness(holder) == gossip::Liveness::down) down_.insert(holder);
    }
    weigh(batch.owner) ? review_all() : review(id);
}

void Obstacles::review(store::BatchId id) {
    if (const auto batch = batches_.find(id); batch != batches_.end())
        scheduler_.set_aside(id, obstacle(id, batch->second));
}

void Obstacles::on_peer(NodeId node) {
    const bool down = view_.liveness(node) == gossip::Liveness::down;
    if (down ? down_.insert(node).second : down_.erase(node) != 0) review_all();
}

void Obstacles::applied(const store::Entry& entry, const store::Applied& applied) {
    std::set<std::string> owners = over_quota_;
    for (const store::Command& command : entry.commands) {
        const auto* copied = std::get_if<store::AddHolder>(&command);
        if (copied != nullptr && copied->pin.number == 0 && batches_.contains(copied->pin.job.batch))
            add_batch(copied->pin.job.batch);
    }
    for (const store::Event& event : applied.events) {
        if (event.bytes != 0) owners.insert(queue_.batch(event.batch)->owner);
    }
    bool changed = applied.roster_changed;
    if (changed) {
        for (const auto& batch : batches_) owners.insert(batch.second.owner);
    }
    for (const std::string& owner : owners) changed = weigh(owner) || changed;
    if (changed) review_all();
}

// True if the owner has crossed the quota, either way.
bool Obstacles::weigh(const std::string& owner) {
    const std::uint64_t usage = queue_.usage(owner);
    bool over = usage > view_.roster().settings.quota;
    if (over) {
        // Only running frees the inputs of waiting jobs, so those alone must not stop it.
        std::uint64_t inputs = 0;
        for (const auto& batch : batches_)
            inputs += batch.second.owner == owner ? batch.second.input_bytes : 0;
        over = usage > inputs;
    }
    return over ? over_quota_.insert(owner).second : over_quota_.erase(owner) != 0;
}

void Obstacles::review_all() {
    for (const auto& [id, batch] : batches_) scheduler_.set_aside(id, obstacle(id, batch));
}

std::string Obstacles::obstacle(store::BatchId id, const Batch& batch) const {
    if (dags_.contains(id))
        return "it stands for a DAG, whose nodes are submitted from " +
               view_.roster().name_of(queue_.batch(id)->home);
    if (std::string awaited = dependencies_.obstacle(id); !awaited.empty()) return awaited;
    if (over_quota_.contains(batch.owner)) {
        return fmt::format(
            "{}'s inputs and undelivered results exceed the quota of {}; `grid fetch --take` the results "
            "that wait, "
            "or ask for `grid config set quota SIZE`",
            batch.owner, format_size(view_.roster().settings.quota));
    }
    // With no holder to ask, workers could only give the jobs back, again and again.
    std::vector<std::string> names;
    for (const NodeId holder : batch.holders) {
        if (!down_.contains(holder)) return "";
        if (!view_.roster().has_departed(holder)) names.push_back(view_.roster().name_of(holder));
    }
    if (names.empty()) return "";
    return "its inputs are only on machines that are down; type `grid up` on " + join(names, " or ");
}

}  // namespace grid::node
