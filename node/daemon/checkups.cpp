#include "node/daemon/checkups.hpp"

#include <future>
#include <thread>

#include "node/health/site_checks.hpp"
#include "node/images/workshop.hpp"
#include "node/node.hpp"

namespace grid::node {
namespace {

// A driver that is asleep takes some seconds.
constexpr Millis first_survey_patience = 20s, hung_after = 1min;
// At boot, the driver may come after the node.
constexpr Millis survey_period_without_cards = 30s;
constexpr Millis files_period = 3s, trim_period = 10s;

std::vector<Card> cards_in(const GpuSurvey& survey) {
    std::vector<Card> cards;
    cards.reserve(survey.cards.size());
    for (const CardReading& reading : survey.cards) cards.push_back(reading.card);
    return cards;
}

}  // namespace

Checkups::Checkups(RealEnvironment& environment, std::function<void()> on_cards)
    : environment_(environment),
      on_cards_(std::move(on_cards)),
      gpus_{Health::gpus_check},
      files_{Health::files_check} {
    std::packaged_task survey(
        [launcher = environment.sandboxes().launcher_pid()] { return survey_gpus(launcher, {}); });
    std::future<GpuSurvey> first = survey.get_future();
    std::thread(std::move(survey)).detach();
    if (first.wait_for(first_survey_patience) == std::future_status::ready) survey_ = first.get();
}

std::vector<Card> Checkups::cards(const Settings& settings) const {
    std::vector<Card> cards = cards_in(survey_);
    cards.resize(std::min({cards.size(), settings.gpus().value_or(max_cards), max_cards}));
    return cards;
}

job::Attributes Checkups::attributes(const Settings& settings) const {
    const std::vector<Card> offered = cards(settings);
    job::Attributes found = describe_cards(offered, survey_.driver_version, survey_.cuda_version);
    if (survey_.has_library) found["GPUs"] = std::to_string(offered.size());
    // Submit files ask for either.
    if (!find_tool("umoci").empty()) found["HasContainer"] = found["HasDocker"] = "true";
    if (moves_processes_) found["HasProcessCheckpoints"] = "true";
    return found;
}

void Checkups::start(Node& node) {
    node_ = &node;
    node.health().on_resume = [this] {
        seen_.clear();
        borne_ = survey_.trouble;
    };
    take(survey_);
    tick();
    if (environment_.sandboxes().why_unmovable().empty()) check_moving();
}

void Checkups::check_moving() {
    const auto rehearse = [&sandboxes = environment_.sandboxes()] { return sandboxes.rehearse_move(); };
    in_background(environment_, Threads::unpacking, rehearse, [this](Result<std::string> found) {
        const std::string problem = found ? *found : found.error().message;
        environment_.sandboxes().set_unmovable(problem);
        moves_processes_ = problem.empty();
        moves_processes_ ? on_cards_() : environment_.log("no process can be moved here: " + problem);
    });
}

bool Checkups::is_due(Check& check) {
    const Millis now = environment_.now();
    if (check.began && now - *check.began > hung_after)
        node_->health().report(check.name, {fmt::format("the check of its {} hangs", check.name)});
    if (check.began || now < check.next) return false;
    check.began = now;
    return true;
}

void Checkups::tick() {
    if (is_due(gpus_)) {
        const auto survey = [launcher = environment_.sandboxes().launcher_pid(),
                             in_use = node_->worker().cards_in_use()] {
            return survey_gpus(launcher, in_use);
        };
        in_background(environment_, Threads::checks, survey, [this](Result<GpuSurvey> found) {
            take(found ? std::move(*found) : GpuSurvey{.trouble = found.error().message});
        });
    }
    if (is_due(files_)) check_files();
    if (environment_.now() < next_trim_) return;
    next_trim_ = Millis::max();
    const auto trim = [&tools = environment_.image_tools()] {
        tools.trim();
        return Done{};
    };
    in_background(environment_, Threads::clean_up, trim, [this](const Result<Done>& trimmed) {
        if (!trimmed) environment_.log(trimmed.error().message);
        next_trim_ = environment_.now() + trim_period;
    });
}

void Checkups::take(GpuSurvey survey) {
    Health& health = node_->health();
    std::set<std::string> lost = seen_;
    for (const CardReading& reading : survey.cards) {
        lost.erase(reading.card.uuid);
        seen_.insert(reading.card.uuid);
    }
    std::vector<std::string> findings;
    findings.reserve(lost.size());
    for (const std::string& uuid : lost)
        findings.push_back(fmt::format("{} has failed: {}", short_id(uuid),
                                       survey.trouble.empty() ? "NVML no longer lists it" : survey.trouble));
    // Many a desktop has the library and no card.
    const bool has_cards = !survey.devices.empty() || !survey.driver_version.empty();
    if (survey.trouble.empty()) borne_.clear();
    if (findings.empty() && has_cards && survey.trouble != borne_)
        findings.push_back("a GPU has failed: " + survey.trouble);
    health.report(gpus_.name, std::move(findings));

    gpus_ = {gpus_.name, std::nullopt,
             !has_cards && seen_.empty() ? environment_.now() + survey_period_without_cards : Millis::min()};
    const bool changed = cards_in(survey) != cards_in(survey_);
    survey_ = std::move(survey);
    node_->worker().on_gpus(survey_);
    if (changed) on_cards_();
}

void Checkups::check_files() {
    const auto check = [rules = node_->health().rules()] { return check_site(rules); };
    in_background(environment_, Threads::checks, check, [this](Result<std::vector<Error>> problems) {
        std::vector<std::string> findings;
        for (const Error& problem : problems ? *problems : std::vector{problems.error()})
            findings.push_back(finding_of(problem));
        files_ = {files_.name, std::nullopt, environment_.now() + files_period};
        node_->health().report(files_.name, std::move(findings));
        files_checked_ = true;
    });
}

}  // namespace grid::node
