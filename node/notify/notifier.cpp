#include "node/notify/notifier.hpp"

#include "node/notify/hook.hpp"
#include "node/service/health.hpp"
#include "store/pool/counter.hpp"

namespace grid::node {
namespace {

constexpr Millis command_timeout = 30s;
constexpr Millis share_period = 2s;
constexpr Millis count_period = 500ms;
constexpr std::size_t events_per_tick = 2000;
constexpr std::size_t machines_per_tick = 4;
// A longer gap between ticks is time out of office.
constexpr Millis longest_tick = 1s;

}  // namespace

Notifier::Notifier(Context& context, const store::Table& state)
    : context_(context),
      state_(state),
      progress_(store::load<Progress>(context.database, store::key(LocalKey::notices))) {
    context_.calls.listen<Progress>([this](NodeId from, Progress progress) {
        if (from != context_.view.coordinator()) return;
        progress_ = std::move(progress);
        ++replacements_;
        save();
    });
}

void Notifier::on_roster() {
    const store::Roster& roster = context_.view.roster();
    const auto own = roster.members.find(context_.self);
    const bool may_lead = own != roster.members.end() && own->second.role != store::Role::member;
    if (roster.settings.notify.empty() || !may_lead) return forget();
    if (!progress_) begin();
    next_share_ = {};  // there may be a new voter
}

void Notifier::begin() {
    progress_ = Progress{.read = store::counted(state_, store::Counter::event)};
    look_at_voters();
    save();
}

void Notifier::forget() {
    if (!progress_) return;
    progress_.reset();
    ++replacements_;
    ended_.clear();
    saved_.clear();
    context_.database.erase(store::key(LocalKey::notices));
}

void Notifier::tick(const StatusOf& status_of) {
    if (context_.view.roster().settings.notify.empty()) return;
    if (!progress_) begin();
    const Millis now = context_.now();
    progress_->notices.pass(std::min(now - std::exchange(ticked_at_, now), longest_tick));
    read_events();
    look_at_machines(status_of);
    if (now >= next_count_) look_at_voters();
    if (!calling_ && progress_->notices.next()) call(*progress_->notices.next());
    if (now >= next_share_) share();
}

void Notifier::read_events() {
    const store::Queue queue(state_);
    const store::EventNumber last = store::counted(state_, store::Counter::event);
    store::EventNumber& read = progress_->read;
    if (read > last || last - read > store::Queue::kept_events) read = last;
    std::map<store::BatchId, std::optional<store::BatchRecord>> batches;
    for (const store::Event& event : queue.events(read, events_per_tick)) {
        read = event.number;
        const bool held = event.kind == store::EventKind::held;
        if (!held && event.kind != store::EventKind::finished && event.kind != store::EventKind::removed)
            continue;
        const auto [entry, is_new] = batches.try_emplace(event.batch);
        if (is_new) entry->second = queue.batch(event.batch);
        if (!entry->second) continue;
        const store::BatchRecord& batch = *entry->second;
        if (!held && (!batch.finished() || ended_[event.batch] >= event.number)) continue;
        Notice notice{
            .owner = batch.owner, .person = batch.person, .subjects = {std::to_string(event.batch)}};
        if (held) {
            notice.occasion = Occasion::job_held;
            notice.count = event.end - event.first;
            notice.job = store::JobId{event.batch, event.first}.text();
            notice.reason = event.reason.text;
        } else {
            ended_[event.batch] = last;
            notice.succeeded = batch.succeeded;
            notice.failed = batch.failed;
            notice.removed = batch.removed;
        }
        progress_->notices.add(std::move(notice));
    }
    std::erase_if(ended_, [read](const auto& entry) { return entry.second <= read; });
}

void Notifier::look_at_machines(const StatusOf& status_of) {
    const store::Roster& roster = context_.view.roster();
    Notices& notices = progress_->notices;
    auto member = roster.members.upper_bound(last_looked_at_);
    for (std::size_t seen = 0; seen < machines_per_tick && member != roster.members.end(); ++seen, ++member) {
        last_looked_at_ = member->first;
        // One that is asked to stop shows as drained for a moment.
        if (!context_.view.staying(member->first)) continue;
        const api::NodeStatus status = status_of(member->first);
        if (status.state == "drained") notices.see_machine(status.name, status.reason);
        if (status.state == "ready") notices.see_machine(status.name, std::nullopt);
    }
    if (member != roster.members.end()) return;
    last_looked_at_ = no_node;
    for (const std::string& name : std::set(notices.drained())) {
        if (roster.named(name) == no_node) notices.see_machine(name, std::nullopt);
    }
}

void Notifier::look_at_voters() {
    next_count_ = context_.now() + count_period;
    api::Status::Reply status;
    add_health(status, context_.view);
    std::vector<std::string> missing;
    for (const auto& [id, member] : context_.view.roster().members) {
        if (member.role == store::Role::voter && !context_.view.may_vote(id)) missing.push_back(member.name);
    }
    progress_->notices.see_voters(status.spare_voters > 0, std::move(missing), std::move(status.survives));
}

void Notifier::call(const Notice& notice) {
    const store::PoolSettings& settings = context_.view.roster().settings;
    const std::string message = notice.message();
    const Hook hook{settings.notify, settings.notify_user, notice.variables(), message + '\n',
                    command_timeout};
    const auto work = [&environment = context_.environment, hook] {
        environment.run_hook(hook);
        return Done{};
    };
    calling_ = true;
    next_share_ = {};
    in_background(context_.environment, Threads::hooks, work,
                  [this, message, replacements = replacements_](const Result<Done>& result) {
                      calling_ = false;
                      if (!result) {
                          context_.log(fmt::format("the notify command failed: {}; {}. The notice was: {}",
                                                   result.error().message, result.error().cure, message));
                      }
                      if (replacements != replacements_) return;
                      progress_->notices.told();
                      share();
                  });
}

void Notifier::share() {
    next_share_ = context_.now() + share_period;
    for (const auto& [id, member] : context_.view.roster().members) {
        if (id != context_.self && member.role != store::Role::member) context_.calls.tell(id, *progress_);
    }
    save();
}

void Notifier::save() {
    std::string bytes = encode(*progress_);
    if (bytes == saved_) return;
    saved_ = std::move(bytes);
    context_.database.put(store::key(LocalKey::notices), saved_);
}

}  // namespace grid::node
