#include "node/health/job_scripts.hpp"

#include "store/records.hpp"

namespace grid::node {

JobScripts::JobScripts(Context& context, Health& health) : context_(context), health_(health) {
    store::each<Debt>(context.database, store::key(LocalKey::epilog), {},
                      [&](std::string_view /*key*/, Debt debt) {
                          owed_[debt.attempt] = std::move(debt.variables);
                          return true;
                      });
}

std::vector<std::string> JobScripts::owed() const {
    std::vector<std::string> attempts;
    attempts.reserve(owed_.size());
    for (const auto& debt : owed_) attempts.push_back(debt.first);
    return attempts;
}

void JobScripts::prolog(const std::string& attempt,
                        std::function<std::optional<Health::Variables>()> variables,
                        std::function<void(Passage)> then) {
    take_turn([this, attempt, variables = std::move(variables), then = std::move(then)] {
        const auto finish = [this, then](Passage passage) {
            then(passage);
            end_turn();
        };
        std::optional<Health::Variables> given = variables();
        // By way of the loop, as if it had run.
        if (!given)
            return context_.environment.run(
                Threads::job_scripts, [] {}, [finish] { finish(Passage::skipped); });
        owed_[attempt] = *given;
        store::save(context_.database, store::key(LocalKey::epilog, attempt), Debt{attempt, *given});
        (*given)["SLURM_SCRIPT_CONTEXT"] = "prolog_slurmd";
        // The debt is stored first, so that no crash leaves a scratch folder behind.
        context_.storage.flush([this, finish, all = std::move(*given)](const Result<Done>& /*flushed*/) {
            health_.run(Health::Script::prolog, all, [finish](const Result<Done>& result) {
                const bool was_unfit = !result && result.error().code == unfit_here;
                finish(result ? Passage::passed : was_unfit ? Passage::skipped : Passage::failed);
            });
        });
    });
}

void JobScripts::epilog(const std::string& attempt, const std::optional<launcher::Exit>& exit,
                        std::function<void()> then) {
    Health::Variables variables = std::move(owed_.extract(attempt).mapped());
    const bool ran = exit && exit->failure.empty();
    const int signal = ran ? exit->signal : 0, code = !ran ? 1 : signal == 0 ? exit->code : 0;
    variables["SLURM_SCRIPT_CONTEXT"] = "epilog_slurmd";
    variables["SLURM_JOB_EXIT_CODE"] = std::to_string(code * 256 + signal);
    variables["SLURM_JOB_EXIT_CODE2"] = fmt::format("{}:{}", code, signal);
    take_turn([this, attempt, variables, then = std::move(then)] {
        health_.run(Health::Script::epilog, variables, [this, attempt, then](const Result<Done>& /*result*/) {
            context_.database.erase(store::key(LocalKey::epilog, attempt));
            then();
            end_turn();
        });
    });
}

void JobScripts::take_turn(std::function<void()> turn) {
    turns_.push_back(std::move(turn));
    if (turns_.size() == 1) turns_.front()();
}

void JobScripts::end_turn() {
    turns_.pop_front();
    if (!turns_.empty()) turns_.front()();
}

}  // namespace grid::node
