#pragma once

#include <map>
#include <memory>

#include "store/queue/queue.hpp"

namespace grid::node {

// The descriptions of the batches in use, decoded.
class Batches {
public:
    struct Loaded {
        explicit Loaded(job::Description decoded)
            : description(std::make_shared<job::Description>(std::move(decoded))),
              jobs(std::shared_ptr<const job::Batch>(description, &description->batch)) {}

        std::shared_ptr<const job::Description> description;
        job::BatchReader jobs;
        std::uint64_t last_use = 0;
    };

    explicit Batches(const store::Queue& queue) : queue_(queue) {}

    // Of a batch that exists. Valid until the next call.
    Loaded& get(job::BatchId id) {
        auto found = loaded_.find(id);
        if (found == loaded_.end()) {
            if (loaded_.size() >= kept) {
                loaded_.erase(std::ranges::min_element(
                    loaded_, {}, [](const auto& each) { return each.second.last_use; }));
            }
            found = loaded_.try_emplace(id, queue_.description(id, queue_.batch(id)->digest)).first;
        }
        found->second.last_use = ++uses_;
        return found->second;
    }

private:
    static constexpr std::size_t kept = 64;

    const store::Queue& queue_;
    std::map<job::BatchId, Loaded> loaded_;
    std::uint64_t uses_ = 0;
};

}  // namespace grid::node
