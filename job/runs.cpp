#include "job/runs.hpp"

#include <algorithm>

namespace grid::job {
namespace {

using AttributeNames = std::span<const std::string_view>;

// Such an attribute may differ between jobs even though its text does not.
bool any_is_computed(const classad::Ad& ad, AttributeNames names) {
    return std::ranges::any_of(names, [&](std::string_view name) {
        const classad::Expr* expr = ad.find(name);
        if (expr == nullptr) return false;
        const auto references = expr->references();
        return references.unbounded || !references.names.empty();
    });
}

// The first job after `first` that differs from it in one of the columns.
Proc end_of_run(BatchReader& jobs, const std::vector<std::size_t>& columns, Proc first) {
    if (columns.empty()) return jobs.batch().count;
    std::vector<std::string> cells;
    cells.reserve(columns.size());
    for (const std::size_t column : columns) cells.emplace_back(jobs.cell(column, first));
    Proc end = first + 1;
    const auto same = [&](std::size_t column, const std::string& cell) {
        return jobs.cell(column, end) == cell;
    };
    while (end < jobs.batch().count && std::ranges::equal(columns, cells, same)) ++end;
    return end;
}

}  // namespace

bool has_attribute(const Batch& batch, std::string_view name) {
    return batch.shared.contains(name) || std::ranges::any_of(batch.columns, [&](const Column& column) {
               return same_ignoring_case(column.name, name);
           });
}

void for_each_run(BatchReader& jobs, BatchId id, AttributeNames names,
                  const std::function<void(const classad::Ad&, Proc, Proc)>& visit) {
    const Batch& batch = jobs.batch();
    std::vector<std::size_t> columns;
    for (std::size_t i = 0; i < batch.columns.size(); ++i) {
        const auto is_it = [&](std::string_view name) {
            return same_ignoring_case(name, batch.columns[i].name);
        };
        if (std::ranges::any_of(names, is_it)) columns.push_back(i);
    }
    for (Proc first = 0, end = 0; first < batch.count; first = end) {
        const classad::Ad ad = jobs.ad(id, first);
        end = any_is_computed(ad, names) ? first + 1 : end_of_run(jobs, columns, first);
        visit(ad, first, end - first);
    }
}

void set_for_all(Batch& batch, const std::string& name, std::string source) {
    std::erase_if(batch.columns, [&](const Column& column) { return same_ignoring_case(column.name, name); });
    batch.shared[name] = std::move(source);
}

}  // namespace grid::job
