// A week of the 47-machine lab, as discrete events around the real Scheduler. docs/scheduling.md defines
// the measures.

#include <cmath>
#include <random>
#include <set>

#include "node/coordinator/scheduler.hpp"
#include "tests/support/catch.hpp"

using namespace grid;
using namespace grid::node;

namespace {

constexpr Millis day = 24h, starved_after = day;
constexpr Millis monday = 20'000 * day;  // on the wall clock

struct Model {
    int count;
    std::int64_t cpus, memory_gb, gpus;
    const char* tier;
};
const std::vector<Model> models{{18, 6, 8, 0, "teaching"},
                                {20, 12, 16, 0, "server"},
                                {3, 32, 64, 0, "research"},
                                {4, 16, 32, 0, "research"},
                                {2, 16, 53, 1, "research"}};

struct Habit {
    std::string kind, owner, person;  // a person of "#" is a new account each time
    job::Resources needs;             // memory in GB; 0 for no request
    Millis shortest, longest;
    job::Proc batch_size;
    Millis every{};  // on average; or else whenever few of its jobs are left waiting
    Millis from{};
    const char* requirements = "true";
    bool states_limit = false;
};
constexpr const char *always_on = R"(AALL_TIER =!= "teaching")", *research = R"(AALL_TIER == "research")";
const std::vector<Habit> habits{
    {"sweep", "sam", "", {1, 1}, 20min, 60min, 100'000},
    {"short", "lab", "ann", {1, 1}, 5min, 15min, 500},
    {"long", "lab", "ben", {1, 2}, 4h, 12h, 40, {}, {}, always_on},
    {"single", "lab", "/home/lab/cy", {2, 0}, 30min, 3h, 1},
    {"wide", "wu", "", {8, 12}, 1h, 3h, 20, {}, {}, always_on, true},
    {"memory", "mia", "", {1, 6}, 30min, 90min, 200},
    {"late sweep", "lee", "", {1, 1}, 30min, 90min, 20'000, {}, 3 * day},
    {"32 cores", "hal", "", {32, 48}, 1h, 3h, 1, 12h, {}, "TotalSlotCpus >= 32"},
    {"60 GB", "meg", "", {2, 60}, 30min, 2h, 1, 18h},
    {"GPU", "gus", "", {1, 0, 0, 1}, 1h, 3h, 2, 8h, {}, "CUDACapability >= 7.5"},
    {"research", "lab", "dee", {4, 8}, 20min, 60min, 4, 6h, {}, research},
    // The sweep fills the empty pool, so at first nothing comes free.
    {"newcomer", "new", "#", {1, 1}, 5min, 30min, 10, 4h, 20min},
};
const std::map<std::string, double> weights{{"lab", 3}, {"sam", 2}, {"lab/ben", 2}};

enum class Flaw { none, no_reservations, no_weights, plans_every_5_minutes };

struct Figures {
    double busy = 0, usable = 0, open = 0;              // cores, summed over the minutes
    std::map<std::string, std::vector<double>> shares;  // of each account and person, by day
    std::map<std::string, Millis> longest_wait;         // by kind
    std::uint64_t ended = 0, evicted = 0, estimates = 0, good_estimates = 0;

    double busy_while_work_fits() const { return 100 * busy / (busy + usable); }

    // In percent, by how much each one's share over these days differs from its weight's part of theirs.
    std::map<std::string, double> errors(const std::vector<std::string>& rivals, int first, int end) const {
        std::map<std::string, double> found;
        double all = 0, all_weights = 0;
        const auto weight = [](const std::string& who) {
            return weights.contains(who) ? weights.at(who) : 1;
        };
        for (const std::string& who : rivals) {
            for (int each = first; each < end; ++each) found[who] += shares.at(who).at(each);
            all += found[who];
            all_weights += weight(who);
        }
        for (auto& [who, share] : found) share = 100 * (share / all / (weight(who) / all_weights) - 1);
        return found;
    }
};

class Week {
public:
    Week(unsigned seed, Flaw flaw) : random_(seed), flaw_(flaw) {
        store::PoolSettings settings;
        for (const auto& [who, weight] : weights) {
            if (flaw != Flaw::no_weights) settings.allowances[who].weight = weight;
        }
        scheduler_.set_settings(settings);
        for (const Model& model : models) {
            for (int i = 0; i < model.count; ++i) add_machine(model);
        }
        for (const Habit& habit : habits)
            at(habit.from + pause(habit.every), [this, &habit] { submit(habit); });
        at(0ms, [this] { sample(); });
    }

    Figures run(Millis length) {
        while (events_.begin()->first < length) {
            auto event = events_.extract(events_.begin());
            now_ = event.key();
            event.mapped()();
            if (flaw_ != Flaw::plans_every_5_minutes || now_ % 5min == 0ms) plan();
        }
        for (auto& [who, queue] : queues_) note_wait(queue);
        return figures_;
    }

private:
    struct Host {
        Machine machine;
        job::Resources used;
        std::set<job::JobId> jobs;
    };
    struct Queue {
        const Habit* habit = nullptr;
        std::string owner;
        std::set<job::JobId> waiting;
        Millis first_since{};  // when its oldest job came to be that
        job::Resources running;
    };
    struct Run {
        Host* host;
        job::Resources resources;
        std::uint64_t serial;
    };
    struct Submitted {
        Queue* queue;
        job::Proc left;
    };

    Millis wall() const { return monday + now_; }
    void at(Millis delay, std::function<void()> action) { events_.emplace(now_ + delay, std::move(action)); }
    double uniform() { return (static_cast<double>(random_()) + 0.5) / 4294967296.0; }
    static Millis times(Millis time, double factor) {
        return Millis{std::llround(static_cast<double>(time.count()) * factor)};
    }
    Millis pause(Millis mean) { return times(mean, -std::log(uniform())); }

    void add_machine(const Model& model) {
        const NodeId id{hosts_.size() + 1};
        const bool desktop = std::string_view(model.tier) == "teaching";
        job::Attributes ad{{"Cpus", std::to_string(model.cpus)},
                           {"TotalSlotCpus", std::to_string(model.cpus)},
                           {"Memory", std::to_string(model.memory_gb * 1024)},
                           {"GPUs", std::to_string(model.gpus)},
                           {"Desktop", desktop ? "true" : "false"},
                           {"AALL_TIER", classad::quote(model.tier)}};
        if (model.gpus > 0) ad["CUDACapability"] = "12.0";
        Host& host = hosts_[id] = {Machine::from(id, fmt::format("m{}", hosts_.size() + 1), ad, "")};
        scheduler_.set_machine(host.machine);
        if (desktop) await_student(host);
    }

    // From 8 to 20 o'clock one comes every two hours, and stays for one.
    void await_student(Host& host) {
        at(pause(2h), [this, &host] {
            if (now_ % day < 8h || now_ % day >= 20h) return await_student(host);
            host.machine.closed = "in use";
            scheduler_.set_machine(host.machine);
            for (const job::JobId job : std::set(host.jobs)) {
                stop(job);
                wait(job.batch, job.proc, job.proc + 1);
                ++figures_.evicted;
            }
            at(pause(1h), [this, &host] {
                host.machine.closed.clear();
                scheduler_.set_machine(host.machine);
                await_student(host);
            });
        });
    }

    void submit(const Habit& habit) {
        const job::BatchId id = ++last_batch_;
        const bool is_new = habit.person == "#";
        const std::string owner = is_new ? habit.owner + std::to_string(id) : habit.owner;
        Queue& queue = queues_[owner + "/" + habit.person];
        queue.habit = &habit;
        queue.owner = owner;
        job::Attributes job{{"Requirements", habit.requirements},
                            {"RequestCpus", std::to_string(habit.needs.cpus)},
                            {"RequestGPUs", std::to_string(habit.needs.gpus)}};
        if (habit.needs.memory_mb > 0) job["RequestMemory"] = std::to_string(habit.needs.memory_mb * 1024);
        if (habit.states_limit) job[job::attribute::time_limit] = std::to_string(2 * habit.longest / 1s);
        scheduler_.add_batch(id, job::describe({habit.batch_size, job}, id, owner), NodeId{1}, owner,
                             habit.person);
        batches_[id] = {&queue, habit.batch_size};
        wait(id, 0, habit.batch_size);
        if (habit.every > 0ms) at(pause(habit.every), [this, &habit] { submit(habit); });
        top_up(queue);
    }

    void top_up(const Queue& queue) {
        if (queue.habit->every == 0ms && queue.waiting.size() < 60) submit(*queue.habit);
    }

    void wait(job::BatchId id, job::Proc first, job::Proc end) {
        Queue& queue = *batches_.at(id).queue;
        if (queue.waiting.empty()) queue.first_since = now_;
        for (job::Proc proc = first; proc < end; ++proc)
            queue.waiting.insert(queue.waiting.end(), {id, proc});
        scheduler_.set_waiting(id, first, end, true);
    }

    void note_wait(Queue& queue) {
        Millis& longest = figures_.longest_wait[queue.habit->kind];
        if (!queue.waiting.empty()) longest = std::max(longest, now_ - queue.first_since);
        queue.first_since = now_;
    }

    // A scheduler cannot reserve for a job that it sees only while there is room for it.
    void hide_the_widest() {
        const auto queue = queues_.find("hal/");
        if (queue == queues_.end()) return;
        const bool room = std::ranges::any_of(hosts_, [](const auto& host) {
            return host.second.machine.total.cpus - host.second.used.cpus >= 32;
        });
        for (const job::JobId job : queue->second.waiting)
            scheduler_.set_aside(job.batch, room ? "" : "hidden");
    }

    void plan() {
        if (flaw_ == Flaw::no_reservations) hide_the_widest();
        for (const Scheduler::Choice& choice : scheduler_.plan(1000, wall())) start(choice);
    }

    void start(const Scheduler::Choice& choice) {
        const job::JobId job = choice.job;
        Host& host = hosts_.at(choice.node);
        Queue& queue = *batches_.at(job.batch).queue;
        const Habit& habit = *queue.habit;
        host.used = host.used + choice.resources;
        if (!host.machine.closed.empty() || !host.used.fits_in(host.machine.total) ||
            !queue.waiting.contains(job))
            FAIL("job " << job.text() << " cannot start on " << host.machine.name);
        if (job == *queue.waiting.begin()) note_wait(queue);
        queue.waiting.erase(job);
        queue.running = queue.running + choice.resources;
        host.jobs.insert(job);
        runs_[job] = {&host, choice.resources, ++starts_};
        judge_estimate(job);
        top_up(queue);

        const Millis length = habit.shortest + times(habit.longest - habit.shortest, uniform());
        at(length, [this, job, length, serial = starts_] {
            if (const auto run = runs_.find(job); run == runs_.end() || run->second.serial != serial) return;
            stop(job);
            scheduler_.observe_run(job.batch, length);
            ++figures_.ended;
            if (--batches_.at(job.batch).left == 0) scheduler_.remove_batch(job.batch);
        });
    }

    void stop(job::JobId job) {
        const Run run = runs_.extract(job).mapped();
        Queue& queue = *batches_.at(job.batch).queue;
        queue.running = queue.running - run.resources;
        run.host->used = run.host->used - run.resources;
        run.host->jobs.erase(job);
        scheduler_.ended(job, wall());
    }

    // Asks about the fiftieth job in each queue, or the last.
    void take_estimates() {
        for (const auto& [who, queue] : queues_) {
            if (queue.waiting.empty()) continue;
            const auto place = std::min<std::size_t>(queue.waiting.size(), 50) - 1;
            const job::JobId job = *std::next(queue.waiting.begin(), static_cast<std::ptrdiff_t>(place));
            if (const auto wait = scheduler_.starts_in(job, wall())) estimates_.insert({job, {now_, *wait}});
        }
    }

    void judge_estimate(job::JobId job) {
        const auto estimate = estimates_.extract(job);
        if (estimate.empty()) return;
        const Millis said = estimate.mapped().second, took = now_ - estimate.mapped().first;
        ++figures_.estimates;
        if (std::max(said, took) <= 2 * std::min(said, took) || std::chrono::abs(said - took) <= 5min)
            ++figures_.good_estimates;
    }

    void sample() {
        job::Resources pool;
        for (const auto& [id, host] : hosts_) {
            if (!host.machine.closed.empty()) continue;
            pool = pool + host.machine.total;
            // The sweep always waits, may run anywhere, and has the smallest jobs.
            const job::Resources free = host.machine.total - host.used;
            figures_.usable += static_cast<double>(std::min(free.cpus, free.memory_mb / 1024));
            figures_.busy += static_cast<double>(host.used.cpus);
        }
        figures_.open += static_cast<double>(pool.cpus);
        std::map<std::string, job::Resources> held;
        for (const auto& [who, queue] : queues_) {
            if (queue.habit->every > 0ms && queue.owner != "lab") continue;
            held[who] = queue.running;
            held[queue.owner] = held[queue.owner] + queue.running;
        }
        for (const auto& [who, resources] : held) {
            std::vector<double>& days = figures_.shares[who];
            days.resize(7);
            days[now_ / day] +=
                std::max(static_cast<double>(resources.cpus) / static_cast<double>(pool.cpus),
                         static_cast<double>(resources.memory_mb) / static_cast<double>(pool.memory_mb));
        }
        if (now_ % 1h == 0ms) take_estimates();
        at(1min, [this] { sample(); });
    }

    std::mt19937 random_;
    Flaw flaw_;
    Scheduler scheduler_;
    Millis now_{};
    std::multimap<Millis, std::function<void()>> events_;
    std::map<NodeId, Host> hosts_;
    std::map<std::string, Queue> queues_;  // by person
    std::map<job::BatchId, Submitted> batches_;
    std::map<job::JobId, Run> runs_;
    std::map<job::JobId, std::pair<Millis, Millis>> estimates_;  // when it was made, and the wait
    job::BatchId last_batch_ = 0;
    std::uint64_t starts_ = 0;
    Figures figures_;
};

const std::vector<std::string> steady_accounts{"sam", "lab", "wu", "mia"},
    all_accounts{"sam", "lab", "wu", "mia", "lee"}, lab_people{"lab/ann", "lab/ben", "lab//home/lab/cy"};

double worst(const char* title, const std::map<std::string, double>& errors) {
    double most = 0;
    fmt::print("  {}:", title);
    for (const auto& [who, error] : errors) {
        fmt::print(" {} {:+.1f}%", who, error);
        most = std::max(most, std::abs(error));
    }
    fmt::print("\n");
    return most;
}

}  // namespace

TEST_CASE("a week of the lab is busy and fair, and starves no job", "[week]") {
    // GRID_WEEKS=N runs the seeds from 1 to N.
    const char* weeks = std::getenv("GRID_WEEKS");
    const unsigned seed =
        GENERATE_COPY(range(1U, 1 + (weeks != nullptr ? static_cast<unsigned>(std::stoul(weeks)) : 2U)));
    CAPTURE(seed);
    const Figures week = Week(seed, Flaw::none).run(7 * day);
    fmt::print("seed {}: {} jobs, {} evictions; cores busy: {:.1f}% while work fits, {:.1f}% of all\n", seed,
               week.ended, week.evicted, week.busy_while_work_fits(), 100 * week.busy / week.open);
    CHECK(week.busy_while_work_fits() >= 95);

    CHECK(worst("accounts", week.errors(steady_accounts, 0, 7)) <= 5);
    CHECK(worst("people", week.errors(lab_people, 0, 7)) <= 5);
    // Over so short a time, one drain of a large machine shows.
    CHECK(worst("last two days", week.errors(all_accounts, 5, 7)) <= 10);
    // The latecomer is favoured, but does not take over.
    const auto arrival = week.errors(all_accounts, 3, 4);
    worst("lee's first day", arrival);
    CHECK(arrival.at("lee") > 5);
    CHECK(arrival.at("sam") > -25);

    fmt::print("  longest waits, in minutes:");
    for (const auto& [kind, wait] : week.longest_wait) {
        fmt::print(" {} {};", kind, (wait + 59s) / 1min);
        CAPTURE(kind);
        CHECK(wait / 1min < (kind == "newcomer" ? 10min : starved_after) / 1min);
    }
    CHECK(week.longest_wait.size() == habits.size());
    fmt::print("\n  {} of {} estimates were good\n", week.good_estimates, week.estimates);
    CHECK(week.good_estimates > week.estimates * 2 / 3);
}

TEST_CASE("the week's measures catch a worse scheduler", "[week]") {
    const Millis wait = Week(1, Flaw::no_reservations).run(3 * day).longest_wait.at("32 cores");
    fmt::print("without reservations, a job of 32 cores waits for {} of 72 hours\n", wait / 1h);
    CHECK(wait > starved_after);
    CHECK(worst("without weights", Week(1, Flaw::no_weights).run(day).errors(steady_accounts, 0, 1)) > 5);
    const double busy = Week(1, Flaw::plans_every_5_minutes).run(day).busy_while_work_fits();
    fmt::print("with a plan every 5 minutes, {:.1f}% of cores are busy\n", busy);
    CHECK(busy < 95);
}
