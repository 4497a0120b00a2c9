#include "node/calls.hpp"

#include "node/coordinator/requests.hpp"
#include "node/sessions/passage.hpp"
#include "tests/support/catch.hpp"

namespace grid::node {
namespace {

// A node's Calls, whose messages go straight to another's.
struct Caller final : Environment {
    explicit Caller(std::uint64_t number) : id{number}, calls(id, *this, timers, number) {}

    Millis now() override { return {}; }
    Millis wall() override { return {}; }
    void log(const std::string& line) override { FAIL(line); }
    void send(NodeId /*to*/, gossip::Lane /*lane*/, std::string message) override {
        peer->calls.receive(id, message);
    }

    std::string random_secret() override { std::abort(); }
    void set_peers(const std::vector<gossip::Contact>& /*peers*/) override { std::abort(); }
    void set_address(NodeId /*peer*/, const std::string& /*address*/) override { std::abort(); }
    void run(Threads /*threads*/, std::function<void()> /*work*/, std::function<void()> /*done*/) override {
        std::abort();
    }
    store::Database& database() override { std::abort(); }
    store::BlobFiles& blob_files() override { std::abort(); }
    Sandboxes& sandboxes() override { std::abort(); }
    Folders& folders() override { std::abort(); }
    ImageTools& image_tools() override { std::abort(); }
    std::unique_ptr<Passage> enter(const std::string& /*attempt*/, const launcher::Visit& /*visit*/,
                                   std::function<void()> /*on_news*/) override {
        std::abort();
    }
    void run_hook(const Hook& /*hook*/) override { std::abort(); }

    // The code of the refusal, if there is one.
    template <class Request>
    std::string ask(const Request& request) {
        using Reply = typename Request::Reply;
        peer->calls.serve<Request>([](NodeId, const Request&, const Then<Reply>& then) { then(Reply{}); });
        std::string code = "no answer";
        calls.call(peer->id, request, 1s,
                   [&](const Result<Reply>& reply) { code = reply ? "" : reply.error().code; });
        return code;
    }

    NodeId id;
    Timers timers{*this};
    Calls calls;
    Caller* peer = nullptr;
};

}  // namespace

TEST_CASE("a peer itself holds a limited member to its own matters and its own users") {
    Caller desk(1), rack(2);
    desk.peer = &rack, rack.peer = &desk;
    const bool limited = GENERATE(true, false);
    if (limited) rack.calls.set_limited({{desk.id, "@desk"}});
    const std::string refusal = limited ? "denied" : "";

    CHECK(desk.ask(GetStatus{}).empty());
    CHECK(desk.ask(ListJobs{{"ada@desk"}}).empty());
    CHECK(desk.ask(ListInvitations{}) == refusal);
    CHECK(desk.ask(Admit{}) == refusal);
    CHECK(desk.ask(ListJobs{{"ada"}}) == refusal);
    CHECK(desk.ask(ListJobs{{"ada@desk2"}}) == refusal);
    CHECK(desk.ask(ListJobs{{.name = "root@desk", .admin = true}}) == refusal);
}

}  // namespace grid::node
