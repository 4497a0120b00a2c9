// condor_q.
#include <unistd.h>
#include <ctime>
#include <numeric>
#include "cli/condor/analysis.hpp"
#include "cli/condor/jobs.hpp"
#include "cli/output.hpp"
#include "cli/progress.hpp"
#include "job/paths.hpp"
#include "job/terms.hpp"
#include "node/api/folder.hpp"

namespace grid::cli::condor {
namespace {

struct Totals {
    std::array<std::uint64_t, 8> by_state{};
    std::uint64_t& operator[](JobStatus state) { return by_state.at(static_cast<std::size_t>(state)); }

    void add(const api::BatchSummary& batch) {
        (*this)[JobStatus::idle] += batch.idle;
        (*this)[JobStatus::running] += batch.running;
        (*this)[JobStatus::held] += batch.held;
    }
    std::uint64_t all() const { return std::accumulate(by_state.begin(), by_state.end(), std::uint64_t{0}); }
    std::string line(std::string_view whose) {
        using enum JobStatus;
        Totals& of = *this;
        return fmt::format(
            "Total for {}: {} jobs; {} completed, {} removed, {} idle, {} running, {} held, {} suspended",
            whose, all(), of[completed], of[removed], of[idle], of[running], of[held], of[frozen]);
    }
};

// The jobs of one owner and batch name, or of one cluster.
struct Group {
    std::string owner, name;
    std::int64_t submitted = 0;
    job::JobId first, last;
    Totals jobs;
    std::uint64_t size = 0, ended = 0;
    job::BatchId latest_batch = 0;
};

class QueueListing {
public:
    explicit QueueListing(const Arguments& words) {
        Flags flags("condor_q", "[CLUSTER | CLUSTER.PROC | OWNER]...", words);
        flags.flag("all|users", "everyone's jobs, and not only yours", choice_.all_users);
        flags.flag("g|lobal", "the same: a pool has one queue", choice_.all_users);
        flags.option("sub|mitter", "OWNER", "this user's jobs",
                     [this](const std::string& name) { choice_.owners.push_back(name); });
        flags.flag("r|un", "running jobs, and where", [this] { only_ = JobStatus::running; });
        for (const char* name : {"ho|ld", "held"})
            flags.flag(name, "held jobs, and why", [this] { only_ = JobStatus::held; });
        flags.flag("idle", "waiting jobs", [this] { only_ = JobStatus::idle; });
        flags.flag("nob|atch", "a line for each job", singly_);
        flags.flag("ba|tch", "a line for each batch, as by default", [this] { singly_ = false; });
        flags.flag("tot|als", "only the totals", only_totals_);
        flags.flag("wi|de", "cut nothing, as by default", [] {});
        for (const char* name : {"bet|ter-analyze", "ana|lyze"})
            flags.flag(name, "say why jobs wait", analyses_);
        flags.option("lim|it", "N", "at most so many jobs",
                     [this](const std::string& text) { room_ = count_after("-limit", text); });
        choice_.constraints.add_flag(flags);
        printer_.add_flags(flags);
        flags.parse([this](const std::string& operand) { choice_.add(operand); });
        choice_.all_users |= geteuid() == 0;
    }

    void show() {
        if (!printer_.chosen()) print_banner();
        if (!printer_.chosen() && !analyses_) survey();
        const bool by_job = singly_ || only_;
        if (by_job && !printer_.chosen() && !analyses_ && !only_totals_) print(heading());
        const char* only = only_ == JobStatus::running ? "running" : only_ == JobStatus::held ? "held" : "";
        each_queued(client_, choice_, only, [&](const classad::Ad& ad) {
            if (room_ == 0) return false;
            if (!is_shown(ad)) return true;
            ++found_[state_of(ad)];
            if (printer_.chosen()) {
                printer_.add(ad);
            } else if (analyses_) {
                print(analysis_of(client_, ad));
            } else if (!only_totals_) {
                by_job ? print(line_of(ad)) : add_to_group(ad);
            }
            return --room_ > 0;
        });
        printer_.finish();
        if (printer_.chosen() || analyses_) return;
        if (!by_job && !only_totals_) print_groups();
        if (only_totals_ || !only_ || only_ == JobStatus::held) print_totals();
    }

private:
    bool is_shown(const classad::Ad& ad) {
        const JobStatus state = state_of(ad);
        if (only_ && (state == JobStatus::frozen ? JobStatus::running : state) != only_) return false;
        // HTCondor would not have made the rest of them yet.
        const std::int64_t most_idle = integer_of(ad, "JobMaterializeMaxIdle");
        return state != JobStatus::idle || most_idle <= 0 || ++idle_seen_[id_of(ad).batch] <= most_idle;
    }

    void print_banner() {
        const api::Status::Reply pool = client_.call(api::Status{});
        user_ = pool.user;
        const auto own = std::ranges::find(pool.nodes, pool.node, &api::NodeStatus::name);
        print(fmt::format("\n\n-- Schedd: {} : <{}?...{}\n", pool.node,
                          own == pool.nodes.end() ? "" : own->address,
                          analyses_ ? "" : " @ " + short_date(std::time(nullptr), "%m/%d/%y %H:%M:%S")));
    }

    void survey() {
        for (const api::BatchSummary& batch : summaries(client_, {.all_users = true})) {
            sizes_[batch.cluster] = {batch.jobs, batch.succeeded + batch.failed + batch.removed};
            by_owner_[batch.owner].add(batch);
            everyones_.add(batch);
        }
        for (const auto& [only, state] : {std::pair{"left", JobStatus::completed},
                                          {"running", JobStatus::frozen},
                                          {"dag", JobStatus::running}}) {
            // A summary leaves out the first, and takes the others for running and for idle.
            each_queued(client_, {.all_users = true}, only, [&, wanted = state](const classad::Ad& ad) {
                if (state_of(ad) != wanted ||
                    (wanted == JobStatus::running && ad.find(job::attribute::dag) == nullptr))
                    return true;
                for (Totals* totals : {&everyones_, &by_owner_[text_of(ad, "Owner")]}) {
                    ++(*totals)[wanted];
                    std::uint64_t& mistaken =
                        (*totals)[wanted == JobStatus::frozen ? JobStatus::running : JobStatus::idle];
                    if (wanted != JobStatus::completed && mistaken > 0) --mistaken;
                }
                return true;
            });
        }
    }

    std::string heading() const {
        if (only_ == JobStatus::held) return " ID      OWNER          HELD_SINCE  HOLD_REASON\n";
        if (only_ == JobStatus::idle)
            return " ID      OWNER          UNIVERSE  CPUS MEMORY STARTS LAST_HOST\n";
        return fmt::format(" ID      OWNER            SUBMITTED     RUN_TIME {}\n",
                           only_ == JobStatus::running ? "HOST(S)" : "ST PRI SIZE CMD");
    }

    std::string line_of(const classad::Ad& ad) const {
        const job::JobId id = id_of(ad);
        const std::string start = fmt::format("{:4}.{:<3} {:14} ", id.batch, id.proc, text_of(ad, "Owner"));
        if (only_ == JobStatus::held)
            return fmt::format("{}{} {}\n", start, short_date(integer_of(ad, "EnteredCurrentStatus")),
                               printable(text_of(ad, "HoldReason")));
        if (only_ == JobStatus::idle) {
            const std::string host = text_of(ad, "LastRemoteHost");
            return fmt::format("{}{:9} {:4} {:6} {:6} {}\n", start,
                               ad.find(job::attribute::dag) == nullptr ? "Vanilla" : "Scheduler",
                               integer_of(ad, "RequestCpus"), integer_of(ad, "RequestMemory"),
                               integer_of(ad, "NumJobStarts"), host.empty() ? "undefined" : host);
        }
        const std::string times = fmt::format("{}{} {:>12}", start, short_date(integer_of(ad, "QDate")),
                                              days_and_time(integer_of(ad, "RemoteWallClockTime")));
        if (only_ == JobStatus::running) return fmt::format("{} {}\n", times, text_of(ad, "RemoteHost"));
        const std::string command = printable(job::base_name(text_of(ad, "Cmd"))) + ' ' + arguments_text(ad),
                          description = text_of(ad, "JobDescription");
        return fmt::format(
            "{} {}  {:<3} {:4.1f} {}\n", times, letter_of(ad), integer_of(ad, "JobPrio"),
            static_cast<double>(integer_of(ad, "MemoryUsage")),
            description.empty() ? std::string(trim(command)) : '(' + printable(description) + ')');
    }

    void add_to_group(const classad::Ad& ad) {
        const job::JobId id = id_of(ad);
        const std::string owner = text_of(ad, "Owner"), given = printable(text_of(ad, "JobBatchName"));
        const std::string name = given.empty() ? fmt::format("ID: {}", id.batch) : given;
        const auto [place, is_new] = places_.try_emplace({owner, name}, groups_.size());
        if (is_new) groups_.push_back({owner, name, integer_of(ad, "QDate"), id});
        Group& group = groups_[place->second];
        group.last = id;
        if (ad.find(job::attribute::dag) != nullptr) return;
        ++group.jobs[state_of(ad) == JobStatus::frozen ? JobStatus::running : state_of(ad)];
        if (std::exchange(group.latest_batch, id.batch) != id.batch) {
            group.size += sizes_[id.batch].first;
            group.ended += sizes_[id.batch].second;
        }
        group.size = std::max(group.size, group.jobs.all());
    }

    void print_groups() {
        std::size_t owner_width = groups_.empty() ? 5 : 8, name_width = groups_.empty() ? 13 : 11;
        for (const Group& group : groups_) {
            owner_width = std::max(owner_width, group.owner.size());
            name_width = std::max(name_width, group.name.size());
        }
        const bool has_held = groups_.empty() || found_[JobStatus::held] > 0;
        print(fmt::format("{:{}} {:{}}   SUBMITTED   DONE   RUN    IDLE{}  TOTAL JOB_IDS\n", "OWNER",
                          owner_width, "BATCH_NAME", name_width, has_held ? "   HOLD" : ""));
        const auto cell = [](std::uint64_t count) {
            return fmt::format(" {:>6}", count == 0 ? "_" : std::to_string(count));
        };
        for (Group& group : groups_) {
            Totals& jobs = group.jobs;
            const std::string ids = group.first == group.last ? group.first.text()
                                    : group.first.batch == group.last.batch
                                        ? fmt::format("{}-{}", group.first.text(), group.last.proc)
                                        : fmt::format("{} ... {}", group.first.text(), group.last.text());
            print(fmt::format("{:{}} {:{}} {}{}{}{}{}{} {}\n", group.owner, owner_width, group.name,
                              name_width, short_date(group.submitted),
                              cell(std::max(group.ended, jobs[JobStatus::completed])),
                              cell(jobs[JobStatus::running]), cell(jobs[JobStatus::idle]),
                              has_held ? cell(jobs[JobStatus::held]) : "", cell(group.size), ids));
        }
    }

    void print_totals() {
        print((only_totals_ ? "" : "\n") + found_.line("query") + " \n");
        if (!choice_.all_users && choice_.ids.empty() && choice_.owners.empty())
            print(by_owner_[user_].line(user_) + " \n");
        print(everyones_.line("all users") + "\n\n");
    }

    api::Client client_{api::node_folder()};
    std::string user_;
    Choice choice_;
    AdPrinter printer_;
    std::optional<JobStatus> only_;
    bool singly_ = false, only_totals_ = false, analyses_ = false;
    std::uint64_t room_ = UINT64_MAX;
    std::map<job::BatchId, std::int64_t> idle_seen_;
    std::map<job::BatchId, std::pair<job::Proc, job::Proc>>
        sizes_;  // all its jobs, and those that have ended
    std::map<std::string, Totals> by_owner_;
    Totals found_, everyones_;
    std::vector<Group> groups_;
    std::map<std::pair<std::string, std::string>, std::size_t> places_;  // in groups_
};

}  // namespace

int queue(const Arguments& words) {
    QueueListing(words).show();
    return 0;
}

}  // namespace grid::cli::condor
