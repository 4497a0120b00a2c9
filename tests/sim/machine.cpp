#include "tests/sim/machine.hpp"

namespace grid::sim {
namespace {

constexpr Millis some_day = 20'000 * 24h;
constexpr Millis handover_limit = 10s;

// So little is kept that a node that was away needs a snapshot, and that in several chunks.
store::Replica::Options tiny_log() { return {.message_bytes = 16 * kib, .cached{4, mib}, .kept{6, mib}}; }

}  // namespace

Machine::Machine(World& world, Parts parts)
    : world_(world),
      parts_(std::move(parts)),
      clock_offset_(world.between(0ms, 1000h)),
      wall_offset_(some_day + world.between(0ms, 2h)),
      slowest_disk_(world.one_of<Millis>({5ms, 50ms, 400ms})),
      sandboxes_(world, parts_.name, parts_.cpus, blob_disk_, [this](const launcher::Event& event) {
          post(0ms, [this, event] { node_->on_launcher(event); });
      }) {
    for (std::uint8_t& byte : key_) byte = static_cast<std::uint8_t>(world.random());
}

Machine::~Machine() {
    run_ = {};
    node_.reset();
}

std::string Machine::address() const { return fmt::format("192.0.2.{}:7618", 1 + key_[0] % 254); }

void Machine::start() {
    if (up()) return;
    world_.note(name(), "STARTS");
    blob_files_.emplace_back(blob_disk_);
    const job::Attributes attributes{{"Cpus", std::to_string(parts_.cpus)}, {"Memory", "12000"}};
    node_ = std::make_unique<node::Node>(*this, node::Node::Options{key_,
                                                                    name(),
                                                                    {address(), attributes},
                                                                    world_.one_of<std::uint64_t>({0, gib}),
                                                                    world_.random(),
                                                                    tiny_log()});
    post(0ms, [this] { tick(); });
}

void Machine::crash() {
    if (!up()) return;
    world_.note(name(), "CRASHES");
    stop();
    database_.crash(world_.random);
}

void Machine::cut_power() {
    world_.note(name(), "LOSES POWER");
    crash();
    blob_disk_.lose_power(world_);
    sandboxes_.lose_power();
    folders_.lose_power(world_);
}

void Machine::leave() {
    post(0ms, [this] {
        if (!serving() || run_.leave_by) return;
        world_.note(name(), "LEAVES");
        run_.leave_by = world_.now() + handover_limit;
        node_->leave();
    });
}

void Machine::pause(Millis duration) {
    if (!up()) return;
    world_.note(name(), "PAUSES for " + format_duration(duration));
    run_.paused_until = std::max(run_.paused_until, world_.now() + duration);
}

void Machine::shut_down() {
    world_.note(name(), "STOPS");
    sandboxes_.shut_down();
    node_->say_goodbye();
    database_.end_turn();
    stop();
    database_.crash_keeping(SIZE_MAX);
}

void Machine::stop() {
    ++stops_;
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
        if (!std::exchange(run_.turn_due, true)) post(0ms, [this] { end_turn(); });
        action();
    });
}

void Machine::tick() {
    node_->tick();
    if (run_.leave_by && (node_->has_left() || world_.now() >= *run_.leave_by)) return shut_down();
    post(node::Node::tick_period, [this] { tick(); });
}

void Machine::end_turn() {
    run_.turn_due = false;
    node_->end_turn();
    parts_.after_turn(*this);
    if (!database_.flushing() || std::exchange(run_.flush_due, true)) return;
    post(disk_delay(), [this] {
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

void Machine::log(const std::string& line) {
    world_.note(name(), line);
    for (const char* trouble : {"refused a message", "damaged", "is missing"})
        world_.require(line.find(trouble) == std::string::npos, "{} logged: {}", name(), line);
}

void Machine::set_peers(const std::vector<gossip::Contact>& peers) {
    run_.peers.clear();
    for (const gossip::Contact& peer : peers) run_.peers.insert(gossip::id_of(peer.key));
}

void Machine::send(NodeId to, gossip::Lane /*lane*/, std::string message) {
    world_.require(message.size() <= gossip::max_message_bytes, "{} sent too long a message", name());
    if (run_.peers.contains(to)) parts_.send(id(), to, std::move(message));
}

void Machine::receive(NodeId from, const std::shared_ptr<const std::string>& message) {
    post(0ms, [this, from, message] {
        if (run_.peers.contains(from)) node_->receive(from, *message);
    });
}

void Machine::ask(std::string request, node::Then<std::string> then) {
    const std::uint64_t client = ++last_client_;
    clients_[client] = std::move(then);
    if (!serving()) return answer(client, Error{"no node runs here", "", node_lost});
    post(0ms, [this, client, request = std::move(request)] {
        node_->service().handle({1000, 1000}, "ann", true, request,
                                [this, client, answered = std::make_shared<bool>()](std::string reply) {
                                    world_.require(!std::exchange(*answered, true), "{} answered twice",
                                                   name());
                                    answer(client, std::move(reply));
                                });
    });
}

void Machine::answer(std::uint64_t client, const Result<std::string>& reply) {
    if (auto waiting = clients_.extract(client))
        world_.after(1ms, [then = std::move(waiting.mapped()), reply] { then(reply); });
}

}  // namespace grid::sim
