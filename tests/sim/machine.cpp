#include "tests/sim/machine.hpp"

#include "tests/sim/raft_checks.hpp"

namespace grid::sim {
namespace {

using node::DiskState;

constexpr Millis some_day = 20'000 * 24h;
constexpr Millis handover_limit = 10s;

// So little is kept that a node that was away needs a snapshot, and that in several chunks.
store::Replica::Options tiny_log() { return {.message_bytes = 16 * kib, .cached{4, mib}, .kept{6, mib}}; }

}  // namespace

Machine::Machine(World& world, std::size_t number, Hardware hardware, Surroundings surroundings)
    : world_(world),
      hardware_(std::move(hardware)),
      surroundings_(std::move(surroundings)),
      number_(number),
      name_(fmt::format("m{}", number)),
      address_(fmt::format("192.0.2.{}:7618", 1 + number)),
      clock_offset_(world.between(0ms, 1000h)),
      wall_offset_(some_day + world.between(0ms, 2h)),
      drift_per_mille_(world.one_of({-20, -1, 0, 0, 1, 20})),
      slowest_disk_(world.one_of<Millis>({5ms, 50ms, 400ms})),
      blob_disk_{world},
      sandboxes_(
          world, name_, hardware_, blob_disk_, [this] { return now(); },
          [this](const launcher::Event& event) { post(0ms, [this, event] { node_->on_launcher(event); }); }) {
    make_folder();
}

Machine::~Machine() {
    run_ = {};
    node_.reset();
}

void Machine::make_folder() {
    for (std::uint8_t& byte : key_) byte = static_cast<std::uint8_t>(world_.random());
    id_ = gossip::id_of(key_);
    roster_file_.reset();
    blob_disk_.files.clear();
    blob_disk_.lost_some = true;
    state_watch_ = {};
    database_ = {};
    database_.on_row = std::bind_front(&StateWatch::on_row, &state_watch_);
}

const store::Roster* Machine::roster() const {
    if (serving()) return &node_->view().roster();
    return roster_file_ ? &*roster_file_ : nullptr;
}

void Machine::start() {
    if (up() || scrapped_ || disk_ == DiskState::stalled) return;
    world_.note(name_, "STARTS");
    run_.paused_until = suspended_until_;
    blob_files_.emplace_back(blob_disk_);
    job::Attributes attributes{{"Cpus", std::to_string(hardware_.cpus)},
                               {"Memory", std::to_string(hardware_.memory_mb)}};
    if (!hardware_.zone.empty()) attributes["Zone"] = classad::quote(hardware_.zone);
    const std::optional<store::Roster> saved = roster_file_;
    node_ = std::make_unique<node::Node>(
        *this, node::Node::Options{
                   .key = key_,
                   .name = name_,
                   .advert{.address = address_, .attributes = attributes, .desktop = hardware_.desktop},
                   .cache_bytes = world_.one_of<std::uint64_t>({0, gib}),
                   .seed = world_.random(),
                   .log = tiny_log(),
                   .seal_key = hash_of(encode(key_))});
    if (saved) node_->join(*saved);
    post(0ms, [this] { tick(); });
    if (presence_) set_presence(*presence_);
}

void Machine::set_presence(const node::Presence& presence) {
    presence_ = presence;
    post(0ms, [this] { node_->set_presence(*presence_); });
}

void Machine::crash() {
    if (!up()) return;
    world_.fault(name_, "CRASHES");
    stop();
    database_.crash(world_.random);
}

void Machine::cut_power() {
    world_.fault(name_, "LOSES POWER");
    crash();
    suspended_until_ = {};
    blob_disk_.lose_power();
    sandboxes_.lose_power();
    folders_.lose_power(world_);
}

void Machine::leave() {
    post(0ms, [this] {
        if (!serving() || run_.leave_by) return;
        world_.fault(name_, "LEAVES");
        run_.leave_by = world_.now() + handover_limit;
        node_->leave();
    });
}

void Machine::pause(Millis duration) {
    if (!up()) return;
    world_.fault(name_, "PAUSES", format_duration(duration));
    run_.paused_until = std::max(run_.paused_until, world_.now() + duration);
}

void Machine::suspend(Millis duration) {
    if (!up() || world_.now() < suspended_until_) return;
    world_.fault(name_, "IS SUSPENDED", format_duration(duration));
    suspended_until_ = world_.now() + duration;
    run_.paused_until = std::max(run_.paused_until, suspended_until_);
    sandboxes_.suspend(duration);
}

void Machine::set_disk(DiskState state) {
    constexpr std::array kinds{"HAS ROOM AGAIN", "IS LOW ON DISK", "FILLS ITS DISK"};
    if (state == disk_) return;
    world_.fault(name_, kinds.at(static_cast<std::size_t>(state)));
    disk_ = state;
    blob_disk_.full = state != DiskState::sound;
    if (state == DiskState::stalled) run_.stalled = up();
    if (state == DiskState::stalled || !run_.stalled) return;
    crash();
    start();
}

void Machine::rename() {
    crash();
    const std::string next = fmt::format("m{}-{}", number_, ++renames_);
    world_.fault(name_, "IS RENAMED", next);
    name_ = next;
}

void Machine::change_address() {
    crash();
    address_ = fmt::format("192.0.2.{}:7618", 1 + number_ + 10 * ++moves_);
    world_.fault(name_, "CHANGES ADDRESS", address_);
}

void Machine::wipe() {
    cut_power();
    world_.fault(name_, "IS WIPED");
    sandboxes_.wipe();
    make_folder();
    ++lapses_;
}

void Machine::lose_writes() {
    world_.chance(50) ? crash() : cut_power();
    const std::size_t turns = 1 + world_.below(world_.one_of<std::size_t>({3, 20, 200}));
    world_.fault(name_, "LOSES FLUSHED WRITES", fmt::format("of {} turns", turns));
    database_.roll_back(turns);
    store::note_lost_writes(database_);
    database_.end_turn();
    database_.crash_keeping(SIZE_MAX);
    ++lapses_;
}

void Machine::damage_database() {
    world_.chance(50) ? crash() : cut_power();
    const auto lost = world_.one_of<std::uint64_t>({10, 50, 100});
    world_.fault(name_, "HAS A DAMAGED DATABASE", fmt::format("and loses {}% of its own records", lost));
    for (const std::string& key : store::keys_of(database_, "")) {
        if (world_.chance(lost)) database_.erase(key);
    }
    store::note_damage(database_);
    database_.end_turn();
    database_.crash_keeping(SIZE_MAX);
    ++lapses_;
}

void Machine::shut_down() {
    world_.note(name_, "STOPS");
    sandboxes_.shut_down();
    node_->say_goodbye();
    database_.end_turn();
    const bool stalled = run_.stalled;
    stop();
    stalled ? database_.crash(world_.random) : database_.crash_keeping(SIZE_MAX);
}

void Machine::stop() {
    ++stops_;
    if (node_->has_pool()) roster_file_ = node_->view().roster();
    run_ = {};
    while (!clients_.empty()) answer(clients_.begin()->first, Error{"the node ended", "", node_lost});
    node_.reset();
}

void Machine::post(Millis delay, std::function<void()> action) {
    if (!up()) return;
    world_.after(delay, [this, stops = stops_, action = std::move(action)]() mutable {
        if (stops != stops_) return;
        if (world_.now() < run_.paused_until)
            return post(run_.paused_until - world_.now(), std::move(action));
        begin_turn();
        action();
    });
}

void Machine::begin_turn() {
    if (std::exchange(run_.turn_due, true)) return;
    world_.after(0ms, [this, stops = stops_] {
        if (stops != stops_) return;
        if (world_.now() >= run_.paused_until) return end_turn();
        post(0ms, [this] { end_turn(); });
    });
}

void Machine::tick() {
    // The daemon looks at the disk only now and then.
    if (const DiskState disk = run_.stalled ? DiskState::stalled : disk_;
        disk != run_.reported_disk && world_.chance(20))
        node_->set_disk(run_.reported_disk = disk,
                        disk == DiskState::sound ? "" : "the pretend disk is full");
    node_->tick();
    if (run_.leave_by && (node_->has_left() || world_.now() >= *run_.leave_by)) return shut_down();
    post(node::Node::tick_period, [this] { tick(); });
}

void Machine::end_turn() {
    run_.turn_due = false;
    node_->end_turn();
    surroundings_.after_turn(*this);
    if (!database_.flushing() || std::exchange(run_.flush_due, true)) return;
    post(disk_delay(), [this] {
        if (run_.stalled) return;
        run_.flush_due = false;
        database_.complete_flush();
    });
}

Millis Machine::disk_delay() { return world_.between(0ms, world_.chance(20) ? slowest_disk_ : 3ms); }

void Machine::run(node::Threads /*threads*/, std::function<void()> work, std::function<void()> done) {
    post(disk_delay(), [this, work = std::move(work), done = std::move(done)]() mutable {
        work();
        post(disk_delay(), std::move(done));
    });
}

// As in the transport, an address that gossip gave stands until the roster lists another.
void Machine::set_peers(const std::vector<gossip::Contact>& peers) {
    auto before = std::exchange(run_.peers, {});
    for (const auto& [address, key] : peers) {
        const NodeId peer = gossip::id_of(key);
        run_.peers[peer] = before[peer].listed_at == address ? before[peer] : Peer{address, address};
    }
}

void Machine::set_address(NodeId peer, const std::string& address) {
    const auto known = run_.peers.find(peer);
    if (known != run_.peers.end() && !address.empty()) known->second.address = address;
}

void Machine::send(NodeId to, gossip::Lane /*lane*/, std::string message) {
    world_.require(message.size() <= gossip::max_message_bytes, "{} sent too long a message", name_);
    const std::uint64_t early = unflushed_acknowledgement(message, database_);
    world_.require(early == 0, "{} acknowledges entry {} before its flush", name_, early);
    if (const auto peer = run_.peers.find(to); peer != run_.peers.end())
        surroundings_.send(*this, to, peer->second.address, std::move(message));
}

void Machine::receive(NodeId from, const std::string& message) {
    if (!up() || world_.now() < suspended_until_) return;
    if (world_.now() < run_.paused_until) return post(0ms, [this, from, message] { receive(from, message); });
    if (!run_.peers.contains(from)) return;
    begin_turn();
    node_->receive(from, message);
}

void Machine::ask(std::string request, node::Then<std::string> then) {
    const std::uint64_t client = ++last_client_;
    clients_[client] = std::move(then);
    if (!serving()) return answer(client, Error{"no node runs here", "", node_lost});
    post(0ms, [this, client, request = std::move(request)] {
        node_->service().handle({1000, 1000}, "ann", true, request,
                                [this, client, answered = std::make_shared<bool>()](std::string reply) {
                                    world_.require(!std::exchange(*answered, true), "{} answered twice",
                                                   name_);
                                    answer(client, std::move(reply));
                                });
    });
}

void Machine::answer(std::uint64_t client, const Result<std::string>& reply) {
    if (auto waiting = clients_.extract(client))
        world_.after(1ms, [then = std::move(waiting.mapped()), reply] { then(reply); });
}

}  // namespace grid::sim
