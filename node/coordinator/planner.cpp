// One round of decisions: accounts in fair order, their people in fair order, and each one's lanes by
// priority and age. The first job that fits is placed, and the order is taken afresh.

#include <cmath>

#include "node/coordinator/room.hpp"
#include "node/coordinator/schedule.hpp"
#include "node/coordinator/scheduler.hpp"

namespace grid::node {
namespace {

using namespace scheduling;

// A few milliseconds' worth, so that a batch of many shapes never delays a heartbeat.
constexpr std::size_t matches_per_plan = 5000;
constexpr Millis review_period = 30s;

// A machine that runs short jobs holds this much more work per core: far longer than a round trip.
constexpr double work_ahead_ms = 100;
constexpr double max_jobs_ahead = 3;
// Behind longer ones, which may all have started together, it would often be given back.
constexpr double longest_short_job_ms = 1500;

// How many lanes a plan passes over before it stops looking for work to hold ahead, and for backfill.
constexpr std::size_t ahead_depth = 16, backfill_depth = 256;
// So many of the first passed-over lanes may get a reservation, and so many machines may be reserved.
constexpr std::size_t max_candidates = 64, machines_per_reservation = 8, min_reservations = 2;
constexpr Millis first_reservation_review = 10min;
constexpr std::uint32_t max_newcomers_let_in = 3;
// A batch's run time is trusted for backfill after this many runs, with this margin over the longest.
constexpr std::uint32_t runs_to_trust = 3;
constexpr double run_time_margin = 1.2;
// Machines of this size are filled one by one once they are half full, which keeps large gaps on the others.
constexpr std::int64_t packed_cpus = 8;

struct Option {
    const Fit* fit = nullptr;
    Admission admission = Admission::ordinary;
    bool intrudes = false;  // on a reservation, as only a newcomer or the person's own earlier job may
    bool ahead = false;
};

// A lane, by name, since placing a job can close other lanes.
struct PassedOver {
    Person* person;
    Shape* shape;
};

bool within_limits(State& state, Person& person, const job::Resources& needs) {
    return std::ranges::all_of(person.shares(), [&](const Share* share) {
        if (!share->allowance.max_cpus && !share->allowance.max_gpus) return true;
        return share->may_hold(share->running + needs) && state.claim_against(*share, needs) == nullptr;
    });
}

bool can_ever_start(const Person& person, const Shape& shape) {
    return std::ranges::any_of(shape.fits, [&](const Fit& fit) {
        return person.may_hold(fit.match.needs) && person.account->may_hold(fit.match.needs);
    });
}

std::optional<Millis> longest_run(const Lane& lane) {
    const Batch& batch = lane.batch();
    const std::optional<Millis> limit = time_limit_of(*lane.person, *lane.shape);
    if (batch.runs_seen < runs_to_trust) return limit;
    return std::min(Millis{std::llround(batch.longest_run_ms * run_time_margin)},
                    limit.value_or(Millis::max()));
}

// True if the job needs no more than this shape's jobs leave beside the GPUs that it takes.
bool is_kept_for(const Fit& fit, const Shape& shape) {
    const Slot& slot = *fit.slot;
    const job::Resources& needs = fit.match.needs;
    const std::int64_t idle = slot.machine->total.gpus - slot.used.gpus;
    const job::Resources kept = slot.kept_for(idle) - slot.kept_for(idle - needs.gpus);
    return shape.spares_gpus && needs.cpus <= kept.cpus && needs.memory_mb <= kept.memory_mb;
}

// Lowest first.
auto cost_of(const Option& option, const Batch& batch) {
    const Slot& slot = *option.fit->slot;
    const job::Resources& total = slot.machine->total;
    const bool crowds_gpus = total.gpus > 0 && option.fit->match.needs.gpus == 0;
    const bool fetches = !batch.inputs_key.empty() && std::ranges::count(batch.holders, slot.id) == 0 &&
                         std::ranges::count(slot.inputs, batch.inputs_key) == 0;
    double load = static_cast<double>(slot.used.cpus) / static_cast<double>(total.cpus);
    if (total.cpus >= packed_cpus && load >= 0.5 && load < 1) load = 1.499 - load;
    return std::tuple{option.intrudes,
                      option.fit->match.is_last_resort,
                      -option.fit->match.rank,
                      crowds_gpus,
                      fetches,
                      load,
                      slot.last_choice};
}

class Planner {
public:
    Planner(State& state, std::size_t limit, Millis wall)
        : state_(state), limit_(limit), wall_(wall), plan_(++state.serial) {}

    std::vector<Scheduler::Choice> run() {
        state_.claims.clear();
        if (std::exchange(state_.parked_at, state_.version) != state_.version) {
            while (!state_.parked.empty()) state_.requeue(**state_.parked.begin());
        }
        for (Slot* slot : std::vector(state_.reserved)) {
            if (slot->reservation && !spent()) serve_reservation(*slot);
        }
        walk_accounts();
        if (!spent() && !capped_) state_.planned = state_.changes;
        return std::move(choices_);
    }

private:
    struct Cursor {
        Account* account;
        std::optional<Place> done;  // the last of its people for whom nothing fits
        std::size_t roomless = 0;   // of its shapes
    };

    bool spent() const { return choices_.size() >= limit_ || matches_ >= matches_per_plan; }
    bool over() const { return spent() || (state_.vacant.empty() && passed_ >= ahead_depth); }

    static Person* next_of(const Cursor& cursor) {
        const auto& line = cursor.account->line;
        const auto next = cursor.done ? line.upper_bound(*cursor.done) : line.begin();
        return next == line.end() ? nullptr : next->second;
    }

    void walk_accounts() {
        std::map<Place, Cursor> order;
        for (Account* account : state_.in_line) order[*account->place] = {account};
        while (!order.empty() && !over()) {
            auto first = order.extract(order.begin());
            Cursor& cursor = first.mapped();
            if (!walk_people(cursor)) continue;
            if (const Person* next = next_of(cursor)) {
                first.key() = state_.place_of(*cursor.account, *next);
                order.insert(std::move(first));
            }
        }
    }

    // Each of these is true once it has placed a job.
    bool walk_people(Cursor& cursor) {
        const Account& account = *cursor.account;
        if (account.allowance.max_cpus && account.running.cpus >= *account.allowance.max_cpus) return false;
        while (!over() && cursor.roomless < account.shapes) {
            Person* person = next_of(cursor);
            if (person == nullptr) break;
            const Place place = *person->place;
            if (walk_lanes(*person, cursor)) return true;
            cursor.done = place;
        }
        return false;
    }

    bool walk_lanes(Person& person, Cursor& cursor) {
        if (person.allowance.max_cpus && person.running.cpus >= *person.allowance.max_cpus) return false;
        if (std::exchange(person.tried_in, plan_) != plan_) person.tried.reset();
        auto next = person.tried ? person.line.upper_bound(*person.tried) : person.line.begin();
        while (next != person.line.end() && !over()) {
            const Turn turn = next->first;
            if (offer(*(next++)->second, cursor)) return true;
            person.tried = turn;
        }
        return false;
    }

    bool offer(Lane& lane, Cursor& cursor) {
        Person& person = *lane.person;
        Shape& shape = *lane.shape;
        matches_ += state_.rematch(shape, wall_);
        if (!can_ever_start(person, shape)) {
            state_.park(lane);
            return false;
        }
        if (state_.exhausted_limit(shape) != nullptr) return false;
        if (!within_limits(state_, person, shape.least)) {
            stake_claim(lane);
            return false;
        }
        Option option = best_option(lane);
        while (option.fit != nullptr && reserve_before(*option.fit, person)) option = best_option(lane);
        if (option.fit == nullptr) option = best_ahead(lane);
        if (option.fit != nullptr) {
            place(lane, option);
            return true;
        }
        stake_claim(lane);
        if (shape.roomy.empty() && std::exchange(shape.passed_in, plan_) != plan_) ++cursor.roomless;
        if (passed_ < max_candidates) candidates_.push_back({&person, &shape});
        if (++passed_ == backfill_depth) room_.end_backfill();
        return false;
    }

    void stake_claim(const Lane& lane) {
        const Shape& shape = *lane.shape;
        if (shape.least.cpus < 2 && shape.least.gpus < 2) return;
        for (const Share* share : lane.person->shares()) {
            if (!share->allowance.max_cpus && !share->allowance.max_gpus) continue;
            // Cores are no use to it until it has its GPUs.
            job::Resources needs = shape.least;
            const auto has_gpus = [&](const Fit& fit) {
                return fit.slot->used.gpus + needs.gpus <= fit.slot->machine->total.gpus;
            };
            if (std::ranges::none_of(shape.fits, has_gpus)) needs.cpus = 0;
            state_.claims.try_emplace(share, Claim{lane.next(), needs});
        }
    }

    Option best_option(Lane& lane) {
        // A job that cares where it runs gets to see every machine.
        const bool is_choosy = lane.shape->has_ranks || !lane.batch().inputs_key.empty();
        room_.find(*lane.shape, is_choosy);
        const Option best = best_of_roomy(lane);
        if (best.fit != nullptr || lane.shape->sample_uses == 0) return best;
        room_.find(*lane.shape, true);
        return best_of_roomy(lane);
    }

    Option best_of_roomy(Lane& lane) {
        Option best;
        for (const Fit* fit : lane.shape->roomy) {
            if (!is_allowed(lane, *fit)) continue;
            const Option option = fit->slot->reservation ? admit(lane, *fit) : Option{fit};
            keep_better(best, option, lane);
        }
        return best;
    }

    bool is_allowed(Lane& lane, const Fit& fit) {
        return within_limits(state_, *lane.person, fit.match.needs);
    }

    static void keep_better(Option& best, const Option& option, const Lane& lane) {
        if (option.fit == nullptr) return;
        if (best.fit == nullptr || cost_of(option, lane.batch()) < cost_of(best, lane.batch())) best = option;
    }

    // Where a core's share is less than a job, the cores pool their shares.
    static bool has_room_ahead(const Slot& slot, const job::Resources& needs, double jobs_per_core) {
        const job::Resources& total = slot.machine->total;
        const auto whole = static_cast<std::int64_t>(jobs_per_core);
        const auto pooled = static_cast<std::int64_t>(jobs_per_core * static_cast<double>(total.cpus)) /
                            std::max<std::int64_t>(needs.cpus, 1);
        return (whole > 0 || pooled > 0) &&
               (slot.used + needs).fits_in(total + (whole > 0 ? total * whole : needs * pooled));
    }

    // Work held ahead would keep a machine full for ever, so there is none where an earlier job could run.
    Option best_ahead(Lane& lane) {
        const Batch& batch = lane.batch();
        if (batch.runs_seen < runs_to_judge_by || batch.mean_run_ms > longest_short_job_ms ||
            passed_ >= ahead_depth)
            return {};
        for (; marked_ < candidates_.size(); ++marked_) {
            for (const Fit& fit : candidates_[marked_].shape->fits) fit.slot->mark = plan_;
        }
        const double jobs_per_core =
            std::min(work_ahead_ms / std::max(batch.mean_run_ms, 1.0), max_jobs_ahead);
        Option best;
        for (const Fit& fit : lane.shape->fits) {
            const Slot& slot = *fit.slot;
            if (slot.mark == plan_ || slot.reservation || fit.match.cards.any() ||
                !has_room_ahead(slot, fit.match.needs, jobs_per_core) || !is_allowed(lane, fit))
                continue;
            keep_better(best, {.fit = &fit, .ahead = true}, lane);
        }
        return best;
    }

    void place(Lane& lane, const Option& option) {
        Person& person = *lane.person;
        const Shape& shape = *lane.shape;
        Batch& batch = lane.batch();
        Slot& slot = *option.fit->slot;
        const job::JobId job = lane.next();
        const bool is_own = slot.reservation && slot.reservation->person == &person;
        if (person.reserves_for(shape) || (is_own && option.intrudes))
            state_.cancel_reservation(is_own ? slot : *person.reserved.back());
        if (slot.reservation && option.intrudes) ++slot.reservation->newcomers;

        job::Resources resources = option.fit->match.needs;
        if (option.fit->match.extra_memory_mb > 0 && !slot.reservation) {
            const job::Resources left = slot.machine->total - slot.used - resources;
            resources.memory_mb += std::clamp<std::int64_t>(
                left.memory_mb - slot.kept_for(left.gpus).memory_mb, 0, option.fit->match.extra_memory_mb);
        }
        const std::vector<std::string> cards = slot.pick_cards(option.fit->match);
        state_.set_waiting(batch, job.proc, job.proc + 1, false);
        state_.run(
            job,
            {&batch, &slot, resources, wall_, shape.demand.time_limit, option.ahead, option.admission, cards},
            wall_);
        slot.last_choice = ++state_.serial;
        capped_ = capped_ || !batch.open;
        choices_.push_back({job, slot.id, resources, option.ahead, cards});
    }

    // Reservations.

    void serve_reservation(Slot& slot) {
        Reservation& reservation = *slot.reservation;
        Lane& lane = *reservation.person->lane_of(*reservation.shape);
        Shape& shape = *lane.shape;
        matches_ += state_.rematch(shape, wall_);
        const Fit* fit = shape.fit_on(slot);
        if (fit == nullptr || !is_allowed(lane, *fit) || state_.exhausted_limit(shape) != nullptr ||
            !shape.room_for(*fit).fits_in(slot.machine->total))
            return state_.cancel_reservation(slot);
        if (shape.has_room(*fit)) return place(lane, {fit});
        if (wall_ < reservation.review_at) return;

        // Ever more rarely, so that it cannot move for ever.
        reservation.review_at = wall_ + (wall_ - reservation.made_at);
        const auto here = slot.forecast(slot.releases(wall_, false), shape.room_for(*fit), wall_);
        const auto [other, at] = soonest(shape);
        if (other == nullptr || !here || (at - wall_) * 2 >= here->at - wall_) return;
        const Reservation moved = reservation;
        state_.cancel_reservation(slot);
        reserve(*other, moved);
    }

    void reserve(Slot& slot, Reservation reservation) {
        reservation.forecast.reset();
        slot.reservation = reservation;
        reservation.person->reserved.push_back(&slot);
        state_.reserved.push_back(&slot);
        ++state_.changes;
    }

    // Of the machines that are not reserved, the one that should have room first, and when.
    std::pair<Slot*, Millis> soonest(const Shape& shape) const {
        Slot* best = nullptr;
        std::pair<Millis, std::size_t> least;
        for (const Fit& fit : shape.fits) {
            Slot& slot = *fit.slot;
            if (slot.reservation) continue;
            const auto forecast = slot.forecast(slot.releases(wall_, false), shape.room_for(fit), wall_);
            if (!forecast) continue;
            // A desktop may go away first.
            const std::pair cost{wall_ + (forecast->at - wall_) * (slot.machine->sleeps ? 2 : 1),
                                 forecast->endings};
            if (best == nullptr || cost < least) std::tie(best, least) = std::pair{&slot, cost};
        }
        return {best, least.first};
    }

    // Or else wide jobs would win their share of a full pool only at the pace of one drain after another.
    bool deserves_another(Person& person, const Shape& shape, const Person& rival) {
        const std::size_t has = person.reserved.size();
        if (!person.reserves_for(shape) || person.lane_of(shape)->parts.begin()->second->count <= has)
            return false;
        const job::Resources with_it = shape.least * static_cast<std::int64_t>(has + 1);
        const bool same_account = person.account == rival.account;
        const Share& ours = same_account ? static_cast<const Share&>(person) : *person.account;
        const Share& theirs = same_account ? static_cast<const Share&>(rival) : *rival.account;
        return within_limits(state_, person, with_it) &&
               state_.scales.share_of(ours.running + with_it) * ours.handicap / ours.weight() <
                   theirs.place->holds;
    }

    // A job is about to take this room. True if an earlier one that needs more has got a reservation for it.
    bool reserve_before(const Fit& taken, const Person& taker) {
        const std::size_t most = std::max(min_reservations, state_.slots.size() / machines_per_reservation);
        const Slot& slot = *taken.slot;
        const job::Resources free = slot.machine->total - slot.used;
        for (const auto [person, shape] : candidates_) {
            if (state_.reserved.size() >= most) break;
            if (person->lane_of(*shape) == nullptr) continue;
            // The last few are kept for people who have none.
            const bool plenty = state_.reserved.size() + min_reservations < most;
            if (!person->reserved.empty() && !(plenty && deserves_another(*person, *shape, taker))) continue;
            const Fit* fit = shape->fit_on(slot);
            if (fit == nullptr || shape->has_room(*fit) || !within_limits(state_, *person, fit->match.needs))
                continue;
            // While it lacks something that the later job does not take, it loses nothing.
            const job::Resources &needs = fit->match.needs, &takes = taken.match.needs;
            if ((needs.gpus > free.gpus && takes.gpus == 0) ||
                (needs.disk_kb > free.disk_kb && takes.disk_kb == 0) || is_kept_for(taken, *shape) ||
                (takes.gpus > 0 && needs.fits_in(free)))
                continue;
            if (Slot* best = soonest(*shape).first) {
                reserve(*best, {person, shape, wall_, wall_ + first_reservation_review});
                return true;
            }
        }
        return false;
    }

    // Whether, and as what, the lane's next job may use room on a reserved machine.
    Option admit(const Lane& lane, const Fit& fit) const {
        const Slot& slot = *fit.slot;
        Reservation& reservation = *fit.slot->reservation;
        const Person &person = *lane.person, &holder = *reservation.person;
        const Shape& wanted = *reservation.shape;
        if (&person == &holder && lane.shape == &wanted) return {&fit};

        if (is_kept_for(fit, wanted)) return {&fit, Admission::beside};
        if (!reservation.forecast) {
            reservation.forecast =
                slot.forecast(slot.releases(wall_, true), wanted.room_for(*wanted.fit_on(slot)), wall_);
        }
        if (const auto& forecast = reservation.forecast) {
            const std::optional<Millis> run_time = longest_run(lane);
            if (run_time && *run_time <= forecast->at - wall_) return {&fit, Admission::in_time};
            if (fit.match.needs.fits_in(forecast->spare)) return {&fit, Admission::beside};
        }
        if (&person == &holder) {
            const bool earlier = *lane.turn < *reservation.person->lane_of(wanted)->turn;
            return earlier ? Option{.fit = &fit, .intrudes = true} : Option{};
        }
        const bool earlier = person.account == holder.account
                                 ? *person.place < *holder.place
                                 : *person.account->place < *holder.account->place;
        const bool newcomer =
            person.running_jobs == 0 && earlier && reservation.newcomers < max_newcomers_let_in;
        return newcomer ? Option{.fit = &fit, .intrudes = true} : Option{};
    }

    State& state_;
    const std::size_t limit_;
    const Millis wall_;
    const std::uint64_t plan_;
    std::vector<Scheduler::Choice> choices_;
    std::size_t matches_ = 0, passed_ = 0;
    std::vector<PassedOver> candidates_;
    std::size_t marked_ = 0;  // of those, the ones whose machines bear this plan's mark
    Room room_{state_};
    bool capped_ = false;  // a batch has left the line, so the cursors' counts may have cut the walk short
};

}  // namespace

std::vector<Scheduler::Choice> Scheduler::plan(std::size_t limit, Millis wall) {
    State& state = *state_;
    state.now = wall;
    if (!state.reviewed_at || std::chrono::abs(wall - *state.reviewed_at) >= review_period)
        state.review(wall);
    if (state.planned == state.changes) return {};
    return Planner(state, limit, wall).run();
}

}  // namespace grid::node
