#pragma once

#include <algorithm>
#include <map>

#include "job/batch.hpp"

namespace grid::node {

// A set of job numbers, in memory proportional to its gaps.
class Ranges {
public:
    bool empty() const { return first_by_end_.empty(); }
    job::Proc front() const { return first_by_end_.begin()->second; }

    void add(job::Proc first, job::Proc end) {
        erase(first, end);
        if (const auto before = first_by_end_.extract(first)) first = before.mapped();
        first_by_end_[end] = first;
    }

    void erase(job::Proc first, job::Proc end) {
        for (auto at = first_by_end_.upper_bound(first); at != first_by_end_.end() && at->second < end;) {
            if (at->second < first) first_by_end_[first] = at->second;
            at->second = end;
            at = at->first > end ? std::next(at) : first_by_end_.erase(at);
        }
    }

private:
    std::map<job::Proc, job::Proc> first_by_end_;
};

}  // namespace grid::node
