#include <list>

#include "gossip/loop.hpp"
#include "node/context.hpp"
#include "node/daemon/joining.hpp"
#include "node/sessions/passage.hpp"
#include "node/worker/messages.hpp"
#include "tests/bench/measures.hpp"
#include "tests/sim/memory_database.hpp"

namespace grid::bench {
namespace {

using namespace node;

// A real network and clock, and nothing to run jobs with.
class Connected : public Environment {
public:
    Connected(gossip::Loop& loop, std::function<void(NodeId, std::string_view)> on_message)
        : transport(loop, identity, {"127.0.0.1", 0}, {std::move(on_message), [](auto&&...) {}}) {}

    Millis now() override { return steady_now(); }
    Millis wall() override { return wall_now(); }
    void log(const std::string&) override {}
    std::string random_secret() override { lacking(); }
    void send(NodeId to, gossip::Lane lane, std::string message) override {
        transport.send(to, lane, std::move(message));
    }
    void set_peers(const std::vector<gossip::Contact>& peers) override { transport.set_peers(peers); }
    void set_address(NodeId peer, const std::string& address) override {
        transport.set_address(peer, address);
    }
    void run(Threads, std::function<void()>, std::function<void()>) override { lacking(); }
    store::Database& database() override { return database_; }
    store::BlobFiles& blob_files() override { lacking(); }
    Sandboxes& sandboxes() override { lacking(); }
    Folders& folders() override { lacking(); }
    ImageTools& image_tools() override { lacking(); }
    std::unique_ptr<Passage> enter(const std::string&, const launcher::Visit&,
                                   std::function<void()>) override {
        lacking();
    }
    void run_hook(const Hook&) override { lacking(); }

    gossip::Identity identity = gossip::new_identity();
    gossip::Transport transport;

private:
    [[noreturn]] static void lacking() { throw std::logic_error("a pretend worker has only a network"); }

    sim::MemoryDatabase database_;
};

class PretendWorker {
public:
    PretendWorker(gossip::Loop& loop, std::uint64_t& committed)
        : outside_(loop, [this](NodeId from, std::string_view body) { context_.calls.receive(from, body); }),
          context_(gossip::id_of(outside_.identity.public_key), outside_, random_seed()),
          committed_(committed) {
        context_.view.on_peer = [](NodeId) {};
        context_.view.on_coordinator = [this] { next_renewal_ = {}; };
        context_.calls.listen<Orders>([this](NodeId, const Orders& orders) { on_orders(orders); });
        loop.every(gossip::Membership::tick_period, [this] { tick(); });
    }

    void join(const gossip::Token& token, const std::string& name, int cores) {
        const gossip::Address address{"127.0.0.1", outside_.transport.port()};
        context_.view.adopt(redeem(token, {outside_.identity, address, name}).welcome.roster);
        context_.view.advertise(
            {.address = address.text(), .attributes = machine_with(cores), .format = store::format_level});
    }

private:
    static Ending success(store::AttemptId id) {
        return {.id = id, .started = true, .outcome = store::Outcome{.wall = 1ms}};
    }

    void on_orders(const Orders& orders) {
        for (const store::AttemptId id : orders.over) committed_ += held_.erase(id);
        committed_ -= orders.stopped.size();
        Report report;
        for (const Assignment& assignment : orders.assigned) {
            held_.insert(assignment.id);
            report.ended.push_back(success(assignment.id));
        }
        if (!report.ended.empty()) context_.calls.tell(context_.view.coordinator(), report);
    }

    void tick() {
        context_.timers.tick();
        context_.view.tick();
        if (context_.now() < next_renewal_) return;
        next_renewal_ = context_.now() + renewal_period(context_.view.roster().settings.lease);
        Report renewal{.holding = std::vector(held_.begin(), held_.end())};
        for (const store::AttemptId id : held_) renewal.ended.push_back(success(id));
        context_.calls.tell(context_.view.coordinator(), renewal);
    }

    Connected outside_;
    Context context_;
    std::uint64_t& committed_;
    std::set<store::AttemptId> held_;
    Millis next_renewal_{};
};

}  // namespace

void pretend_to_work(const std::string& token, int workers, int cores) {
    gossip::Loop loop;
    std::uint64_t committed = 0;
    std::list<PretendWorker> all;
    for (int number = 0; number < workers; ++number)
        all.emplace_back(loop, committed)
            .join(gossip::parse_token(token), fmt::format("pretend{}", number), cores);
    loop.every(1s, [&] {
        fmt::print("{}\n", committed);
        std::fflush(stdout);
    });
    loop.run();
}

}  // namespace grid::bench
