#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/fields.hpp"
#include "base/text.hpp"
#include "job/classad/classad.hpp"

namespace grid::job {

using BatchId = std::uint64_t;  // HTCondor's ClusterId, from 1
using Proc = std::uint32_t;     // HTCondor's ProcId, from 0

inline constexpr Proc max_batch_jobs = 10'000'000;

// HTCondor's attribute names, each with the source text of its ClassAd expression.
using Attributes = std::map<std::string, std::string, LessIgnoringCase>;

// Throws Error, which names the attribute.
classad::Ad to_ad(const Attributes& attributes);

// An attribute that differs between jobs, in blocks that are compressed one by one.
struct Column {
    std::string name;
    std::vector<Bytes> blocks;
    GRID_FIELDS(name, blocks)
};

// The jobs of one submission, stored once. It holds neither ClusterId nor ProcId.
struct Batch {
    Proc count = 0;
    Attributes shared;
    std::vector<Column> columns;
    GRID_FIELDS(count, shared, columns)
};

// Takes jobs one at a time, in memory proportional to the compressed result.
class BatchBuilder {
public:
    BatchBuilder();
    ~BatchBuilder();
    void add(const Attributes& job, Proc copies = 1);
    Batch finish();

private:
    struct State;
    std::unique_ptr<State> state_;
};

// Reads jobs in any order; neighbours are cheapest. Throws Error on a damaged block. For one thread.
class BatchReader {
public:
    explicit BatchReader(std::shared_ptr<const Batch> batch);
    ~BatchReader();
    const Batch& batch() const;
    // Empty if this job lacks the attribute. Valid until the next call.
    std::string_view cell(std::size_t column, Proc proc);
    Attributes attributes(Proc proc);
    // With ClusterId and ProcId. The shared attributes are parsed only once.
    classad::Ad ad(BatchId id, Proc proc);

private:
    struct State;
    std::unique_ptr<State> state_;
};

// Throws Error unless a batch from an untrusted client is whole, within the limits, and parses.
void check_batch(const Batch& batch);

}  // namespace grid::job
