#include "job/dialects/htcondor/batches.hpp"

#include "job/dialects/htcondor/commands.hpp"

namespace grid::job::htcondor {

void Batches::add(const Queue& queue) {
    const std::uint64_t jobs = std::uint64_t{queue.count} * queue.slice.size();
    total_jobs_ += jobs;
    if (total_jobs_ > max_batch_jobs) {
        fail(queue.place, fmt::format("{} jobs are more than the limit of {}", total_jobs_, max_batch_jobs),
             "submit fewer, or give each job more to do");
    }
    if (jobs == 0) return;
    follow_executable();

    const Items& items = queue.items;
    std::vector<std::pair<Macro*, std::string>> variables;  // with the texts that they hide
    for (const std::string& name : items.variables) {
        const Macro* earlier = macros_.find(name);
        std::string hidden = earlier != nullptr ? earlier->text : "";
        variables.emplace_back(&macros_.define(name, "", queue.place), std::move(hidden));
        variables.back().first->pace = Pace::each_row;
    }
    std::vector<std::string> fields;
    for (std::size_t i = 0; i < queue.slice.size(); ++i) {
        const std::size_t row = queue.slice.first + i * queue.slice.step;
        if (!variables.empty()) items.split(items.rows[row], fields);
        for (std::size_t column = 0; column < fields.size(); ++column) {
            variables[column].first->text.swap(fields[column]);
        }
        try {
            add_row(queue, row);
        } catch (Error& error) {
            const Place place{items.file, items.rows[row].line};
            if (!variables.empty()) error.message += fmt::format(" (for the item at {})", place.text());
            throw;
        }
    }
    for (auto& [macro, hidden] : variables) {
        macro->text = std::move(hidden);
        macro->pace = Pace::never;
    }
}

void Batches::add_row(const Queue& queue, std::size_t row) {
    for (Proc step = 0; step < queue.count;) {
        macros_.move_to({next_proc_, row, step});
        if (step == 0 && row == queue.slice.first) {
            draft_.build(rules_for(macros_), queue.place);
        } else {
            draft_.update(step == 0 ? Pace::each_row : Pace::each_job);
        }
        const Proc copies = draft_.differs_within_row() ? 1 : queue.count - step;
        located(queue.place, [&] { builder_->add(draft_.attributes(), copies); });
        next_proc_ += copies;
        step += copies;
    }
}

// As in HTCondor, a different executable line starts a batch, but a different expansion of one line does not.
void Batches::follow_executable() {
    const Macro* macro = macros_.find("executable");
    if (macro == nullptr) macro = macros_.find("Cmd");
    const std::string executable = macro != nullptr ? macro->text : "";
    if (std::exchange(executable_, executable) != executable) close_batch();
}

void Batches::close_batch() {
    if (next_proc_ == 0) return;
    batches_.push_back(builder_->finish());
    builder_ = std::make_unique<BatchBuilder>();
    next_proc_ = 0;
    macros_.start_batch(batches_.size());
    draft_.start_batch();
}

std::vector<Batch> Batches::finish() {
    close_batch();
    return std::move(batches_);
}

}  // namespace grid::job::htcondor
