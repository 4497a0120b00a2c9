#pragma once

// The job that the commands describe at this point of the file, and the rules that turn them into attributes.

#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "job/dialects/htcondor/macros.hpp"
#include "job/words.hpp"

namespace grid::job::htcondor {

// A command's value, expanded. The conversions refuse what they cannot convert.
struct Setting {
    std::string_view name;
    std::string text;
    Place place;

    [[noreturn]] void refuse(std::string_view problem, std::string cure) const;
    bool boolean() const;
    std::int64_t integer() const;
    // ClassAd source that is known to parse.
    std::string expression() const;
};

// A command and its other spellings. The first that has a value counts.
using Names = std::initializer_list<std::string_view>;

class Draft;
// A rule reads commands and sets attributes, but never reads an attribute. So one whose commands did not
// change need not run again, which is what makes a million jobs cheap.
using Rule = std::function<void(Draft&)>;

class Draft {
public:
    Draft(Macros& macros, Warnings& warnings) : macros_(macros), warnings_(warnings) {}

    void start_batch();
    // Runs every rule, for the first job of a queue statement.
    void build(std::vector<Rule> rules, const Place& statement);
    // For the next row, or the next job of the same row: runs the rules whose commands may have changed.
    void update(Pace change);
    bool differs_within_row() const;
    const Attributes& attributes() const { return attributes_; }

    // The rest is for rules. An empty value counts as none.
    std::optional<Setting> find(Names names);
    // As in HTCondor, a value that has become empty is that of the batch's first job.
    std::optional<Setting> find_or_inherit(Names names);
    bool flag(Names names, bool fallback);

    // The first rule to set an attribute keeps it.
    void set(std::string_view attribute, std::string source);
    void set_text(std::string_view attribute, std::string_view text) { set(attribute, classad::quote(text)); }
    void set_flag(std::string_view attribute, bool value) { set(attribute, value ? "true" : "false"); }
    void set_integer(std::string_view attribute, std::int64_t value) {
        set(attribute, std::to_string(value));
    }

    void warn(const Setting& setting, std::string_view topic, std::string_view message);
    // False if this file or folder was checked lately.
    bool needs_check(const std::string& path);
    bool is_first_job() const { return is_first_job_; }
    const Place& statement() const { return statement_; }
    const SubmitContext& context() const { return macros_.context(); }
    Macros& macros() { return macros_; }

    Environment first_environment;  // of the batch's first job, which the others inherit

private:
    struct Step {
        Rule rule;
        Pace pace = Pace::never;
        std::vector<Attributes::iterator> written;
    };
    void run(Step& step);

    Macros& macros_;
    Warnings& warnings_;
    Place statement_;
    std::vector<Step> steps_;
    Step* running_ = nullptr;
    Attributes attributes_;
    bool is_first_job_ = true;
    std::map<std::string, std::string, LessIgnoringCase> first_values_;
    std::unordered_set<std::string> checked_;
};

}  // namespace grid::job::htcondor
