#include "job/description.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "job/fencing.hpp"
#include "job/terms.hpp"

namespace grid::job {
namespace {

using Names = std::set<std::string, LessIgnoringCase>;

// Every shape is held in memory by the coordinator.
constexpr std::size_t max_shape_bytes = 64 << 20;
constexpr std::string_view held_status = "5";

class Describer {
public:
    Describer(BatchReader& jobs, BatchId id, const std::string& owner, const Attributes& changes,
              bool bounded)
        : reader_(jobs), fixed_(jobs.batch().shared), bounded_(bounded) {
        const auto& columns = jobs.batch().columns;
        for (std::size_t i = 0; i < columns.size(); ++i) columns_[columns[i].name] = i;
        for (const auto& [name, text] : changes) fix(name, text);
        fix("ClusterId", std::to_string(id));
        fix("Owner", classad::quote(owner));
    }

    Shapes sort(Proc first, Proc end) {
        Shapes sorted{first};
        for (Proc proc = first; proc < end;) {
            const bool same_as_last = proc > first && std::ranges::all_of(varying_, [&](const auto& cell) {
                                          return text_of(cell.first, proc) == cell.second;
                                      });
            if (!same_as_last) start_run(sorted, proc);
            proc = varying_.empty() ? end : proc + 1;
            sorted.runs.back().end = proc;
        }
        return sorted;
    }

private:
    void fix(const std::string& name, const std::string& text) {
        fixed_[name] = text;
        columns_.erase(name);
    }

    std::string text_of(const std::string& name, Proc proc) {
        if (same_ignoring_case(name, "ProcId")) return std::to_string(proc);
        if (const auto column = columns_.find(name); column != columns_.end()) {
            return std::string(reader_.cell(column->second, proc));
        }
        const auto found = fixed_.find(name);
        return found == fixed_.end() ? "" : found->second;
    }

    std::string read(const std::string& name, Proc proc) {
        std::string text = text_of(name, proc);
        if (columns_.contains(name) || same_ignoring_case(name, "ProcId")) varying_.emplace_back(name, text);
        return text;
    }

    Attributes shape_of(Proc proc) {
        Attributes shape;
        Names seen;
        std::vector<std::string> wanted{
            "Requirements",  "Rank",          "RequestCpus",         "RequestMemory",
            "RequestDisk",   "RequestGPUs",   "JobUniverse",         "JobPrio",
            "Owner",         fence_attribute, attribute::time_limit, "AllowedJobDuration",
            attribute::avoid};
        while (!wanted.empty()) {
            const std::string name = std::move(wanted.back());
            wanted.pop_back();
            if (!seen.insert(name).second) continue;
            const std::string text = read(name, proc);
            if (text.empty()) continue;
            shape[name] = text;
            const auto references = classad::Expr::parse(text).references();
            wanted.insert(wanted.end(), references.names.begin(), references.names.end());
            if (!references.unbounded) continue;
            for (const auto& attribute : fixed_) wanted.push_back(attribute.first);
            for (const auto& column : columns_) wanted.push_back(column.first);
        }
        return shape;
    }

    void start_run(Shapes& sorted, Proc proc) {
        varying_.clear();
        const bool held = read("JobStatus", proc) == held_status;
        const auto [known, is_new] = numbers_.try_emplace(shape_of(proc), sorted.shapes.size());
        if (is_new) {
            sorted.shapes.push_back(known->first);
            for (const auto& [name, text] : known->first) shape_bytes_ += name.size() + text.size();
        }
        if (bounded_ && (sorted.shapes.size() > max_batch_shapes || shape_bytes_ > max_shape_bytes)) {
            throw Error{fmt::format("the batch has too many different requests and requirements (at most {})",
                                    max_batch_shapes),
                        "let more jobs share the same ones, or split the batch", "too_large"};
        }
        sorted.runs.push_back({.shape = known->second, .held = held});
    }

    BatchReader& reader_;
    Attributes fixed_;
    bool bounded_;
    std::map<std::string, std::size_t, LessIgnoringCase> columns_;
    // What the current run read that may differ in the next job.
    std::vector<std::pair<std::string, std::string>> varying_;
    std::map<Attributes, std::uint32_t> numbers_;
    std::size_t shape_bytes_ = 0;
};

}  // namespace

Description describe(Batch batch, BatchId id, const std::string& owner) {
    const auto shared = std::make_shared<Batch>(std::move(batch));
    BatchReader jobs(shared);
    Shapes sorted = Describer(jobs, id, owner, {}, true).sort(0, shared->count);
    return {std::move(*shared), std::move(sorted.shapes), std::move(sorted.runs)};
}

Shapes shapes_of(BatchReader& jobs, BatchId id, const std::string& owner, Proc first, Proc end,
                 const Attributes& changes) {
    return Describer(jobs, id, owner, changes, false).sort(first, end);
}

void check_shapes(BatchReader& jobs, BatchId id, const std::string& owner, Proc first, Proc end,
                  const Attributes& changes) {
    Describer(jobs, id, owner, changes, true).sort(first, end);
}

}  // namespace grid::job
