#include "node/daemon/standing.hpp"

#include "base/text.hpp"
#include "store/records.hpp"
#include "store/replica.hpp"

namespace grid::node {
namespace {

// All the voters and a few more at the start. Later, each round takes a few at random.
constexpr std::size_t peers_at_start = 8, peers_later = 4;
// A removed node, like one whose place a clone has taken, notices only that its peers fall silent.
constexpr Millis usual_period = 1min, shortest_period = 1s, longest_period_alone = 15s;
constexpr Millis shortest_search_period = 2s, longest_search_period = 30s;
constexpr Millis save_retry_period = 2s;
constexpr Millis longest_silence = 2s;  // four probes

}  // namespace

Standing::Standing(std::string folder, const gossip::Identity& identity, std::uint32_t format, NodeLog& log)
    : folder_(std::move(folder)),
      state_folder_(folder_ + "/state"),
      identity_(identity),
      self_(gossip::id_of(identity.public_key)),
      format_(format),
      log_(log),
      lineage_(load_lineage(state_folder_)),
      memory_(load_pool_memory(state_folder_).value_or(PoolMemory{})),
      claim_{.run{.id = random_()}} {}

void Standing::check(store::DiskDatabase& database, const std::optional<gossip::Token>& token) {
    const auto stored = store::load<store::Roster>(database, store::key(LocalKey::roster));
    if (stored && (stored->pool != memory_.roster.pool || stored->newer_than(memory_.roster))) {
        memory_.roster = *stored;
        memory_saved_ = false;
    }
    if (token && had_pool() && token->pool != memory_.roster.pool) {
        throw Error{fmt::format("the node in {} belongs to another pool", folder_),
                    "set GRID_DIR to a new folder; or, to give up that pool and its jobs, delete this one"};
    }

    const Hearing hearing = had_pool() ? ask_at_start(token) : Hearing{};
    if (hearing.twin) throw twin_runs(hearing.twin->address);
    if (lineage_ && !lineage_->admits(hearing.latest_run)) throw copy_has_run();
    if (hearing.excluded && !token) throw shut_out(*hearing.excluded);
    if (hearing.roster || memory_.excluded != hearing.excluded) memory_saved_ = false;
    memory_.excluded = hearing.excluded;
    if (hearing.roster) memory_.roster = *hearing.roster;
    moved_ = hearing.moved;
    heard_ = hearing.heard;
    claim_.accepted = hearing.listed || excluded() || memory_.roster.members.size() <= 1;

    // The original may have gone on voting after the copy was taken.
    const FileStamp key_file = stamp_of(state_folder_ + "/node.key");
    is_copy_ = lineage_ && !lineage_->runs.empty() && lineage_->key_file != key_file;
    if (is_copy_ && hearing.can_be_spared) {
        log_.write("this folder is a copy, so its log may be stale; the node refills it from its peers");
        store::note_lost_writes(database);
        if (!database.flush_now())
            throw Error{"cannot write: " + database.stall(), "free some space", "storage"};
    }
    begin_run(hearing.latest_run);
    lineage_->key_file = key_file;
    try {
        save_lineage(state_folder_, *lineage_);
        lineage_saved_ = true;
    } catch (const Error& error) {
        log_.write(error.message);  // save() tries again
    }
}

Hearing Standing::ask_at_start(const std::optional<gossip::Token>& token) {
    own_addresses_ = {memory_.roster.members.at(self_).contact.address};
    std::vector<gossip::Contact> first = contacts(/*voters_first=*/true);
    // After a restore they may be the only members that are left.
    for (const gossip::Contact& contact : token ? token->contacts : std::vector<gossip::Contact>{}) {
        if (std::ranges::count(first, contact) == 0) first.push_back(contact);
    }
    std::vector<Answer> answers = greet(identity_, first, hello());

    std::vector<gossip::Contact> second;
    for (const std::string& address : weigh(answers, identity_.public_key, claim_.run, memory_).addresses) {
        if (own_addresses_.insert(address).second) second.push_back({address, identity_.public_key});
    }
    std::ranges::move(greet(identity_, second, hello()), std::back_inserter(answers));
    return weigh(answers, identity_.public_key, claim_.run, memory_);
}

std::vector<gossip::Contact> Standing::contacts(bool voters_first) {
    std::vector<std::pair<store::Role, NodeId>> others;
    for (const auto& [id, member] : memory_.roster.members) {
        if (id != self_ && !member.limited) others.emplace_back(member.role, id);
    }
    std::ranges::shuffle(others, random_);
    if (voters_first)
        std::ranges::stable_sort(others, std::greater{}, [](const auto& other) { return other.first; });
    others.resize(std::min(others.size(), voters_first ? peers_at_start : peers_later));

    std::vector<gossip::Contact> chosen;
    chosen.reserve(others.size() + own_addresses_.size());
    for (const auto& [role, id] : others)
        chosen.push_back({address_of(id), memory_.roster.members.at(id).contact.key});
    for (const std::string& address : own_addresses_) chosen.push_back({address, identity_.public_key});
    return chosen;
}

std::string Standing::address_of(NodeId node) const {
    if (found_.contains(node) && !view_->alive(node)) return found_.at(node);
    const Advert* advert = view_ != nullptr ? view_->advert(node) : nullptr;
    if (told_.contains(node) && (advert == nullptr || advert->run != memory_.runs.at(node)))
        return told_.at(node);
    return advert != nullptr && !advert->address.empty() ? advert->address
                                                         : memory_.roster.members.at(node).contact.address;
}

// A damaged lineage begins again above what peers know.
void Standing::begin_run(Run latest) {
    if (!lineage_) lineage_.emplace();
    claim_.run.number =
        std::max(latest.number, lineage_->runs.empty() ? 0 : lineage_->runs.back().number) + 1;
    lineage_->add(claim_.run);
}

void Standing::attach(gossip::Loop& loop, RealEnvironment& environment, const View& view,
                      const std::string& address, Handlers handlers) {
    loop_ = &loop;
    environment_ = &environment;
    view_ = &view;
    handlers_ = std::move(handlers);
    asked_at_ = in_touch_at_ = anchored_at_ = searched_at_ = steady_now();
    memory_.excluded.reset();
    const bool looks_like_a_clone = is_copy_ || !own_addresses_.contains(address);
    environment.set_muted(looks_like_a_clone && !claim_.accepted && !heard_);
    use_addresses(std::exchange(moved_, {}));
}

void Standing::tick() {
    observe();
    save();

    const Millis now = steady_now();
    const auto& members = memory_.roster.members;
    const bool hears_a_peer = std::ranges::any_of(
        members, [&](const auto& member) { return member.first != self_ && view_->alive(member.first); });
    if (hears_a_peer) in_touch_at_ = now;
    Millis period = std::clamp((now - in_touch_at_) / 4, shortest_period, longest_period_alone);
    // Peers that are heard but have not accepted it are of a release that knows no hello.
    if (hears_a_peer && heard_) period = claim_.accepted ? usual_period : longest_period_alone;
    const bool has_news = run() != announced_ && view_->advert(self_) != nullptr;
    const bool with_search = is_time_to_search(hears_a_peer);
    if (members.size() > 1 && !asking_ && (has_news || with_search || now >= asked_at_ + period))
        ask_again(with_search);
}

// Peers may have lost one another in groups, so hearing some is not enough. And a node that hears none is
// slow to believe that they are down.
bool Standing::is_time_to_search(bool hears_a_peer) {
    const Millis now = steady_now();
    if (std::exchange(has_mail_, false)) mail_at_ = now;
    if (hears_a_peer && now - mail_at_ < longest_silence && view_->alive(view_->coordinator()) &&
        !view_->lacks_majority()) {
        anchored_at_ = searched_at_ = now;
        found_.clear();
    }
    const Advert* own = view_->advert(self_);
    return own != nullptr && !gossip::is_loopback(own->address) &&
           now >= searched_at_ +
                      std::clamp((now - anchored_at_) / 4, shortest_search_period, longest_search_period);
}

void Standing::ask_again(bool with_search) {
    asking_ = true;
    if (with_search) searched_at_ = steady_now();
    Hello question = hello();
    question.run = run();
    if (const Advert* own = view_->advert(self_)) question.address = own->address;
    const bool is_news = std::exchange(announced_, run()) != run();
    std::vector<gossip::Contact> sought;
    for (const auto& [id, member] : memory_.roster.members) {
        if (with_search && id != self_ && !member.limited)
            sought.push_back({address_of(id), member.contact.key});
    }
    threads_.post([this, asked = contacts(/*voters_first=*/is_news), sought, question]() mutable {
        const std::vector<gossip::Contact> moved = find_moved(sought, peers_at_start);
        asked.insert(asked.end(), moved.begin(), moved.end());
        loop_->post([this, moved, answers = greet(identity_, asked, question)] {
            asking_ = false;
            asked_at_ = steady_now();
            observe();
            for (const auto& [from, reply] : answers) {
                if (!reply || std::ranges::count(moved, from) == 0) continue;
                const NodeId peer = gossip::id_of(from.key);
                log_.write(fmt::format("found {} on the local network, at {}", memory_.roster.name_of(peer),
                                       from.address));
                environment_->set_address(peer, found_[peer] = from.address);
            }
            on_hearing(weigh(answers, identity_.public_key, claim_.run, memory_));
        });
    });
}

void Standing::on_hearing(const Hearing& hearing) {
    if (hearing.twin && hearing.twin->claim.rank() > claim_.rank())
        return handlers_.on_cast_out(twin_runs(hearing.twin->address));
    if (!lineage_->admits(hearing.latest_run) && Claim{true, hearing.latest_run}.rank() > claim_.rank())
        return handlers_.on_cast_out(copy_has_run());
    if (hearing.excluded) return handlers_.on_cast_out(shut_out(*hearing.excluded));

    heard_ = heard_ || hearing.heard;
    if (heard_) environment_->set_muted(false);
    if (hearing.roster) handlers_.on_roster(*hearing.roster);
    use_addresses(hearing.moved);
    if (!hearing.listed) return;
    // Until it is accepted it keeps looking where the original was, whatever it has told peers since.
    if (claim_.accepted) own_addresses_.clear();
    own_addresses_.insert(hearing.addresses.begin(), hearing.addresses.end());
    if (!std::exchange(claim_.accepted, true)) handlers_.on_accepted();
}

void Standing::use_addresses(const std::map<NodeId, std::string>& moved) {
    for (const auto& [node, address] : moved) {
        if (!view_->alive(node)) environment_->set_address(node, address);
    }
}

std::optional<std::string> Standing::answer(const gossip::PublicKey& key, std::string_view message) {
    const auto question = decode_hello(message);
    const store::Roster& roster = view_->roster();
    if (!question || question->pool != roster.pool) return std::nullopt;
    const NodeId asker = gossip::id_of(key);
    const auto member = roster.members.find(asker);
    HelloReply reply{.mark = RosterMark::of(roster),
                     .member = member != roster.members.end() && member->second.contact.key == key};
    if (!reply.member) return encode_hello(reply);

    observe();
    if (!heard_) asked_at_ = {};  // here is somebody to ask
    note_run(asker, question->run);
    if (asker != self_ && question->run.number != 0 && question->run == memory_.runs[asker]) {
        told_[asker] = question->address;
        environment_->set_address(asker, question->address);
    }
    if (reply.mark > question->roster) reply.roster = roster;
    reply.your_run = memory_.runs[asker];
    reply.your_address = address_of(asker);
    for (const auto& [id, listed] : roster.members) {
        if (id != asker && view_->alive(id) && address_of(id) != listed.contact.address)
            reply.moved[id] = address_of(id);
    }
    reply.can_spare_you = can_spare(asker);
    reply.claim = claim_;
    return encode_hello(reply);
}

bool Standing::can_spare(NodeId node) const {
    const store::Roster& roster = view_->roster();
    auto margin = -static_cast<int>(roster.vacant_votes);
    for (const auto& [id, member] : roster.members) {
        if (member.role == store::Role::voter)
            margin += id != node && view_->staying(id) && view_->may_vote(id) ? 1 : -1;
    }
    // A coordinator that writes format 1 may not know how to end a doubt.
    return margin > 0 && roster.format >= 2 && view_->coordinator() != node &&
           view_->alive(view_->coordinator());
}

void Standing::observe() {
    const store::Roster& roster = view_->roster();
    if (roster.pool != memory_.roster.pool || RosterMark::of(roster) != RosterMark::of(memory_.roster)) {
        memory_.roster = roster;
        std::erase_if(memory_.runs, [&](const auto& run) { return !roster.members.contains(run.first); });
        std::erase_if(told_, [&](const auto& told) { return !roster.members.contains(told.first); });
        memory_saved_ = false;
    }
    for (const auto& member : roster.members) {
        if (const Advert* advert = view_->advert(member.first)) note_run(member.first, advert->run);
    }
}

void Standing::note_run(NodeId node, Run run) {
    Run& known = memory_.runs[node];
    if (node == self_ || Claim{.run = run}.rank() <= Claim{.run = known}.rank()) return;
    known = run;
    told_.erase(node);
    memory_saved_ = false;
}

bool Standing::wind_up() {
    observe();
    save();
    return !saving_ || !environment_->database().stall().empty();
}

void Standing::save() {
    const Advert* own = view_->advert(self_);
    if (saving_ || own == nullptr || steady_now() < next_save_) return;
    const bool raise_format = memory_.roster.format > format_;
    if (memory_saved_ && lineage_saved_ && !raise_format) {
        settled_ = true;
        return;
    }
    saving_ = memory_saved_ = true;
    const auto done = [this, format = memory_.roster.format](const std::optional<Error>& error) {
        saving_ = false;
        settled_ = true;
        if (error) {
            if (next_save_ == Millis{}) log_.write(error->message);
            memory_saved_ = false;
            next_save_ = steady_now() + save_retry_period;
            return;
        }
        next_save_ = {};
        format_ = std::max(format_, format);
        if (!std::exchange(lineage_saved_, true)) handlers_.on_accepted();
    };
    const auto write = [this, done, raise_format, release = own->version, memory = memory_,
                        lineage = lineage_saved_ ? std::nullopt : lineage_] {
        std::optional<Error> failure;
        try {
            const std::scoped_lock lock(save_mutex_);
            if (raise_format) save_format(state_folder_, memory.roster.format, release);
            if (lineage) save_lineage(state_folder_, *lineage);
            save_pool_memory(state_folder_, memory);
        } catch (const Error& error) {
            failure = error;
        }
        loop_->post([done, failure] { done(failure); });
    };
    // Never ahead of the database: a crash would leave the roster of a pool or an epoch that has no log.
    environment_->database().flush([this, write] { threads_.post(write); });
}

// It is remembered, so that the next start says the same even if no peer answers then.
Error Standing::shut_out(RosterMark by) {
    memory_.excluded = by;
    try {
        const std::scoped_lock lock(save_mutex_);
        save_pool_memory(state_folder_, memory_);
    } catch (const Error& error) {
        log_.write(error.message);
    }
    const std::string name = memory_.roster.name_of(self_);
    if (by.epoch != memory_.roster.epoch) {
        return {fmt::format("the pool was recovered or restored, and no longer lists {}", name),
                "type `grid invite` on a member, and `grid up --join TOKEN` here", "denied"};
    }
    return {
        fmt::format("{} was removed from the pool", name),
        fmt::format("to join again as a new node, delete {} and type `grid up --join TOKEN`", state_folder_),
        "denied"};
}

Error Standing::twin_runs(const std::string& address) const {
    return {
        fmt::format("{} is a clone: {} is already running at {}, with the same key", folder_,
                    memory_.roster.name_of(self_), address),
        fmt::format("to make this a node of its own, delete {} and type `grid up --join TOKEN --name NAME`",
                    state_folder_),
        "denied"};
}

Error Standing::copy_has_run() const {
    return {
        fmt::format("{} is a clone or an old copy: another copy of it has since run as {}", folder_,
                    memory_.roster.name_of(self_)),
        fmt::format("use that copy; or delete {} and type `grid up --join TOKEN`, with a new --name if the "
                    "other is still in use",
                    state_folder_),
        "denied"};
}

}  // namespace grid::node
