#pragma once

#include <algorithm>
#include <map>

#include "job/batch.hpp"

namespace grid::node {

// A set of job numbers, in memory proportional to its gaps.
class Ranges {
    std::map<job::Proc, job::Proc> first_by_end_;

public:
    bool empty() const { return first_by_end_.empty(); }
    job::Proc front() const { return first_by_end_.begin()->second; }

    const auto& first_by_end() const { return first_by_end_; }

    bool contains(job::Proc proc) const {
        const auto range = first_by_end_.upper_bound(proc);
        return range != first_by_end_.end() && range->second <= proc;
    }

    // Each returns how many numbers it changed.
    job::Proc add(job::Proc first, job::Proc end) {
        const job::Proc added = end - first - erase(first, end);
        if (const auto before = first_by_end_.extract(first)) first = before.mapped();
        const auto after = first_by_end_.upper_bound(end);
        (after != first_by_end_.end() && after->second == end ? after->second : first_by_end_[end]) = first;
        return added;
    }

    job::Proc erase(job::Proc first, job::Proc end) {
        job::Proc erased = 0;
        for (auto at = first_by_end_.upper_bound(first); at != first_by_end_.end() && at->second < end;) {
            erased += std::min(at->first, end) - std::max(at->second, first);
            if (at->second < first) first_by_end_[first] = at->second;
            at->second = end;
            at = at->first > end ? std::next(at) : first_by_end_.erase(at);
        }
        return erased;
    }

    GRID_FIELDS(first_by_end_)
};

}  // namespace grid::node
