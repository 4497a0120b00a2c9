#pragma once

#include "node/context.hpp"
#include "node/health/rules.hpp"

namespace grid::node {

// Why this machine has taken itself out of service. A *fault* stays until an administrator resumes the
// machine; a *finding* goes when the check that made it passes.
class Health {
public:
    using Variables = std::map<std::string, std::string>;
    enum class Script : std::uint8_t { prolog, epilog, health_check };

    explicit Health(Context& context);

    // The names of the checks that need no script.
    static constexpr const char *gpus_check = "GPUs", *files_check = "scripts and writable folders";

    std::function<void()> on_change, on_resume;

    // Before the first tick.
    void set_rules(SiteRules rules) { rules_ = std::move(rules); }
    const SiteRules& rules() const { return rules_; }
    // First those that a resume clears: the faults, and the findings about GPUs.
    std::vector<std::string> reasons() const;
    std::vector<std::string> resumable() const;
    std::uint32_t resumes() const { return faults_.resumes; }
    // False until the administrator's check has run once.
    bool checked() const { return checked_ || rules_.health_check.empty(); }

    // Replaces that check's findings.
    void report(const std::string& check, std::vector<std::string> findings);
    // A script that runs now drains its own machine.
    void hear(std::string_view script, std::string_view reasons);
    void resume();
    void follow_roster();
    void tick();

    // If it fails, the machine is out of service by the time of `then`. That is never called at once.
    void run(Script script, Variables variables, const Then<Done>& then);

private:
    struct Faults {
        std::vector<std::string> reasons;
        std::uint32_t resumes = 0;
        GRID_FIELDS(reasons, resumes)
    };

    void conclude(Script script, const Result<Done>& result);
    void changed();

    Context& context_;
    SiteRules rules_;
    Faults faults_;
    std::map<std::string, std::vector<std::string>> findings_;
    std::map<Script, std::vector<std::string>> heard_;  // from the scripts that run
    std::vector<std::string> logged_;
    bool checked_ = false;
    Millis next_check_ = Millis::min();
};

}  // namespace grid::node
