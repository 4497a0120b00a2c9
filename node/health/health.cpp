#include "node/health/health.hpp"

#include <unistd.h>

#include "node/accounts.hpp"
#include "node/health/site_checks.hpp"
#include "node/notify/hook.hpp"
#include "store/records.hpp"

namespace grid::node {
namespace {

using Script = Health::Script;

constexpr std::array script_names{"prolog", "epilog", "health_check"};
// A machine that is out of service has nothing better to do.
constexpr Millis interval_while_failing = 5s;
// They ride in its advert.
constexpr std::size_t max_reasons_bytes = 1200;

std::string name_of(Script script) { return script_names.at(static_cast<std::size_t>(script)); }

void run_scripts(Environment& environment, Script script, const SiteRules& rules,
                 Health::Variables variables) {
    const std::array patterns{rules.prolog, rules.epilog, rules.health_check};
    if (const auto uid = variables.find("SLURM_JOB_UID"); uid != variables.end())
        variables["SLURM_JOB_USER"] = owner_word(static_cast<uid_t>(std::stoul(uid->second)));
    Hook hook{
        .user = account_name(geteuid()), .variables = std::move(variables), .timeout = rules.script_timeout};
    if (script != Script::health_check) hook.lock_file = rules.node_folder + "/state/scripts.lock";
    for (const std::string& path :
         find_scripts(name_of(script), patterns.at(static_cast<std::size_t>(script)))) {
        hook.script = path;
        environment.run_hook(hook);
    }
}

}  // namespace

Health::Health(Context& context)
    : context_(context),

      faults_(store::load<Faults>(context.database, store::key(LocalKey::faults)).value_or(Faults{})) {}

std::vector<std::string> Health::resumable() const {
    std::vector<std::string> all = faults_.reasons;
    if (findings_.contains(gpus_check)) store::add_reasons(all, join(findings_.at(gpus_check), ";"));
    return all;
}

std::vector<std::string> Health::reasons() const {
    std::vector<std::string> all = resumable();
    for (const auto& check : findings_) store::add_reasons(all, join(check.second, ";"));
    while (join(all, ";").size() > max_reasons_bytes) all.pop_back();
    return all;
}

void Health::report(const std::string& check, std::vector<std::string> findings) {
    if (findings_[check] == findings) return;
    findings_[check] = std::move(findings);
    changed();
}

void Health::hear(std::string_view script, std::string_view reasons) {
    for (auto& [running, heard] : heard_) {
        if (name_of(running) != script) continue;
        store::add_reasons(heard, reasons);
        if (running != Script::health_check) continue;
        store::add_reasons(findings_[name_of(running)], reasons);
        return changed();
    }
    store::add_reasons(faults_.reasons, reasons);
    changed();
}

void Health::resume() {
    faults_.reasons.clear();
    findings_.erase(gpus_check);
    if (next_check_ != Millis::max()) next_check_ = Millis::min();
    if (on_resume) on_resume();
    changed();
}

void Health::follow_roster() {
    const std::uint32_t resumes = context_.view.roster().members.at(context_.self).resumes;
    // A recovery may have set the count back.
    const std::uint32_t before = std::exchange(faults_.resumes, resumes);
    if (resumes != before) resumes > before ? resume() : changed();
}

void Health::changed() {
    store::save(context_.database, store::key(LocalKey::faults), faults_);
    if (const auto now = reasons(); std::exchange(logged_, now) != now)
        context_.log(now.empty() ? "is back in service" : "takes itself out of service: " + join(now, "; "));
    on_change();
}

void Health::tick() {
    follow_roster();
    if (rules_.health_check.empty() || context_.now() < next_check_) return;
    next_check_ = Millis::max();
    const std::string name = name_of(Script::health_check);
    // sinfo leaves these out, so a check that skips known reasons reports them again.
    run(Script::health_check, {{"GRID_CHECK_REASONS", join(findings_[name], ";")}},
        [this, name](const Result<Done>&) {
            checked_ = true;
            next_check_ = context_.now() + (findings_[name].empty()
                                                ? rules_.health_interval
                                                : std::min(rules_.health_interval, interval_while_failing));
        });
}

void Health::run(Script script, Variables variables, const Then<Done>& then) {
    variables["GRID_DIR"] = rules_.node_folder;
    variables["GRID_SCRIPT"] = name_of(script);
    variables["GRID_NODE"] = variables["SLURMD_NODENAME"] = context_.view.roster().name_of(context_.self);
    heard_[script] = {};
    const auto work = [&environment = context_.environment, script, rules = rules_, variables] {
        run_scripts(environment, script, rules, variables);
        return Done{};
    };
    in_background(context_.environment,
                  script == Script::health_check ? Threads::checks : Threads::job_scripts, work,
                  [this, script, then](const Result<Done>& result) {
                      conclude(script, result);
                      then(result);
                  });
}

// A script that has given its own reasons needs none of ours.
void Health::conclude(Script script, const Result<Done>& result) {
    std::vector<std::string> reasons = std::move(heard_.extract(script).mapped());
    if (!result && result.error().code == unfit_here && script != Script::health_check)
        return report(files_check, {finding_of(result.error())});
    if (!result && reasons.empty()) {
        std::string reason = fmt::format("{} failed: {}", name_of(script), result.error().message);
        std::ranges::replace(reason, ';', ',');
        store::add_reasons(reasons, reason);
    }
    if (script == Script::health_check) return report(name_of(script), std::move(reasons));
    if (result) return;
    context_.log(fmt::format("{} failed: {}", name_of(script), result.error().message));
    store::add_reasons(faults_.reasons, join(reasons, ";"));
    changed();
}

}  // namespace grid::node
