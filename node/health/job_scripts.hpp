#pragma once

#include <deque>

#include "node/health/health.hpp"
#include "node/launcher/launch.hpp"

namespace grid::node {

// A machine's prologs and epilogs, one at a time, in the order asked for. Each attempt whose prolog has begun
// is owed an epilog, even across a restart.
class JobScripts {
public:
    enum class Passage : std::uint8_t { passed, failed, skipped };

    JobScripts(Context& context, Health& health);

    // `variables` is asked at its turn, and answers with nothing to skip it.
    void prolog(const std::string& attempt, std::function<std::optional<Health::Variables>()> variables,
                std::function<void(Passage)> then);
    // For one that is owed. With no exit, the job did not start or was lost.
    void epilog(const std::string& attempt, const std::optional<launcher::Exit>& exit,
                std::function<void()> then);

    bool owes(const std::string& attempt) const { return owed_.contains(attempt); }
    std::vector<std::string> owed() const;
    bool idle() const { return turns_.empty(); }

private:
    struct Debt {
        std::string attempt;
        Health::Variables variables;
        GRID_FIELDS(attempt, variables)
    };

    void take_turn(std::function<void()> turn);
    void end_turn();

    Context& context_;
    Health& health_;
    std::map<std::string, Health::Variables> owed_;
    std::deque<std::function<void()>> turns_;  // the first is under way
};

}  // namespace grid::node
