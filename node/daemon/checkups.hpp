#pragma once

#include "node/daemon/real_environment.hpp"
#include "node/gpus/survey.hpp"
#include "node/settings.hpp"

namespace grid::node {

class Node;

// The checks that need no script: of the GPUs, and of the files that jobs count on.
class Checkups {
public:
    static constexpr Millis period = 1s;

    // Waits for a first look at the GPUs, so that no job starts with cards that it should not see.
    Checkups(RealEnvironment& environment, std::function<void()> on_cards);

    // What the machine offers, given the attribute GPUs.
    std::vector<Card> cards(const Settings& settings) const;
    job::Attributes attributes(const Settings& settings) const;

    void start(Node& node);
    void tick();
    bool files_checked() const { return files_checked_; }

private:
    // One that never ends is a finding too.
    struct Check {
        const char* name;
        std::optional<Millis> began;
        Millis next = Millis::min();
    };

    bool is_due(Check& check);
    void take(GpuSurvey survey);
    void check_files();
    void check_moving();

    RealEnvironment& environment_;
    std::function<void()> on_cards_;
    Node* node_ = nullptr;
    GpuSurvey survey_;
    std::set<std::string> seen_;  // cards, since the machine was last resumed
    std::string borne_;           // the trouble that it had then
    Check gpus_, files_;
    Millis next_trim_{};
    bool files_checked_ = false, moves_processes_ = false;
};

}  // namespace grid::node
