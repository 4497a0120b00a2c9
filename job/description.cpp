#include "job/description.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "job/fencing.hpp"

namespace grid::job {
namespace {

using Names = std::set<std::string, LessIgnoringCase>;

// Every shape is held in memory by the coordinator.
constexpr std::size_t max_shape_bytes = 64 << 20;
constexpr std::string_view held_status = "5";

class Describer {
public:
    Describer(const std::shared_ptr<const Batch>& batch, BatchId id, const std::string& owner)
        : reader_(batch), fixed_(batch->shared) {
        fixed_["ClusterId"] = std::to_string(id);
        fixed_["Owner"] = classad::quote(owner);
        for (std::size_t i = 0; i < batch->columns.size(); ++i) columns_[batch->columns[i].name] = i;
        columns_.erase("ClusterId");
        columns_.erase("Owner");
    }

    void fill(Description& description) {
        const Proc count = reader_.batch().count;
        for (Proc proc = 0; proc < count;) {
            const bool same_as_last = proc > 0 && std::ranges::all_of(varying_, [&](const auto& cell) {
                                          return text_of(cell.first, proc) == cell.second;
                                      });
            if (!same_as_last) start_run(description, proc);
            proc = varying_.empty() ? count : proc + 1;
            description.runs.back().end = proc;
        }
    }

private:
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
        std::vector<std::string> wanted{"Requirements", "Rank",         "RequestCpus", "RequestMemory",
                                        "RequestDisk",  "RequestGPUs",  "JobUniverse", "JobPrio",
                                        "Owner",        fence_attribute};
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

    void start_run(Description& description, Proc proc) {
        varying_.clear();
        const bool held = read("JobStatus", proc) == held_status;
        const auto [known, is_new] = numbers_.try_emplace(shape_of(proc), description.shapes.size());
        if (is_new) {
            description.shapes.push_back(known->first);
            for (const auto& [name, text] : known->first) shape_bytes_ += name.size() + text.size();
        }
        if (description.shapes.size() > max_batch_shapes || shape_bytes_ > max_shape_bytes) {
            throw Error{fmt::format("the batch has too many different requests and requirements (at most {})",
                                    max_batch_shapes),
                        "let more jobs share the same ones, or split the batch", "too_large"};
        }
        description.runs.push_back({.shape = known->second, .held = held});
    }

    BatchReader reader_;
    Attributes fixed_;
    std::map<std::string, std::size_t, LessIgnoringCase> columns_;
    // What the current run read that may differ in the next job.
    std::vector<std::pair<std::string, std::string>> varying_;
    std::map<Attributes, std::uint32_t> numbers_;
    std::size_t shape_bytes_ = 0;
};

}  // namespace

Description describe(Batch batch, BatchId id, const std::string& owner) {
    const auto shared = std::make_shared<Batch>(std::move(batch));
    Description description;
    Describer(shared, id, owner).fill(description);
    description.batch = std::move(*shared);
    return description;
}

}  // namespace grid::job
