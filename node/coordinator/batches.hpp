#pragma once

#include <map>
#include <memory>

#include "store/queue/queue.hpp"

namespace grid::node {

// The descriptions of the batches in use, decoded. Amendments are read from the state, so none is stale.
class Batches {
public:
    class Loaded {
    public:
        Loaded(const store::Queue& queue, job::BatchId id, const store::BatchRecord& record);

        job::Attributes attributes(job::Proc proc);
        classad::Ad ad(job::BatchId id, job::Proc proc);
        // One for each amendment within [first, end). For those jobs they replace the description's.
        std::vector<job::Shapes> amended_shapes(job::Proc first, job::Proc end);

        // As submitted.
        std::shared_ptr<const job::Description> description;
        job::BatchReader jobs;

    private:
        friend class Batches;
        void check(job::Proc first, job::Proc end, const job::Attributes& changes);

        const store::Queue& queue_;
        job::BatchId id_;
        std::string owner_;
        std::uint64_t last_use_ = 0;
    };

    explicit Batches(const store::Queue& queue) : queue_(queue) {}

    // Of a batch that exists. Valid until the next call.
    Loaded& get(job::BatchId id);
    // Frees the memory of one that has ended.
    void drop(job::BatchId id);

    // Throws Error unless the caller may give these jobs these attributes. Applying an entry cannot tell,
    // since it reads no expression.
    void check(const store::Amend& request);

private:
    const store::Queue& queue_;
    std::map<job::BatchId, Loaded> loaded_;
    std::uint64_t uses_ = 0;
    std::size_t bytes_ = 0;
};

}  // namespace grid::node
