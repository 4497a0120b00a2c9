#include "node/daemon/daemon.hpp"

#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "gossip/router.hpp"
#include "node/api/folder.hpp"
#include "node/api/wire.hpp"
#include "node/daemon/folder_lock.hpp"
#include "node/daemon/joining.hpp"
#include "node/daemon/machine.hpp"
#include "node/daemon/real_environment.hpp"
#include "node/daemon/settings_file.hpp"
#include "node/node.hpp"

namespace grid::node {
namespace {

// The first node of a pool that is being switched on has nobody to wait for.
constexpr Millis ready_anyway_after_restart = 2s;
constexpr Millis ready_anyway_after_joining = 10s;
constexpr Millis handover_limit = 10s;
constexpr Millis disk_check_period = 1min;
constexpr Millis address_check_period = 5s;
constexpr std::uint64_t largest_default_cache = 50 * gib;

Settings with_flags(Settings settings, const DaemonOptions& options) {
    settings.name = options.name.value_or(settings.name);
    settings.listen = options.listen.value_or(settings.listen);
    settings.merge(options.settings, options.attributes);
    return settings;
}

std::string checked_name(const Settings& settings) {
    std::string name = settings.name.empty() ? short_host_name() : settings.name;
    store::check_node_name(name);
    return name;
}

bool is_loopback(std::string_view address) { return address.starts_with("127."); }

class Daemon {
public:
    explicit Daemon(const DaemonOptions& options)
        : options_(options),
          token_(options.token ? std::optional(gossip::parse_token(*options.token)) : std::nullopt),
          lock_(std::in_place, options.folder),
          settings_(with_flags(load_settings(path(api::settings_file)), options)),
          name_(checked_name(settings_)),
          listen_(settings_.listen.empty() ? gossip::Address{} : gossip::parse_address(settings_.listen)),
          environment_(loop_, options.folder, listen_, options.foreground, handlers()),
          free_disk_(free_disk_bytes(options.folder)) {
        listen_.port = environment_.port();
        if (!settings_.listen.empty()) settings_.listen = listen_.text();
        address_ = advertised_address(listen_, {});
        if (const auto problem = environment_.sandboxes().probe())
            problem_ = problem->message + "; " + problem->cure;
        node_.emplace(environment_, Node::Options{.key = environment_.identity().public_key,
                                                  .name = name_,
                                                  .advert = advert(),
                                                  .cache_bytes = settings_.size("cache").value_or(
                                                      std::min(free_disk_ / 10, largest_default_cache)),
                                                  .seed = random_seed()});
        enter_pool();
    }

    [[noreturn]] void run() {
        api_.emplace(loop_, path(api::socket_file), 2 * api::max_message_bytes,
                     [this](gossip::LocalRequest request) { serve(std::move(request)); });
        loop_.every(Node::tick_period, [this] { tick(); });
        loop_.every(disk_check_period, [this] { check_disk(); });
        loop_.every(address_check_period, [this] { check_address(); });
        loop_.after_events([this] { end_turn(); });
        loop_.on_signal({SIGTERM, SIGINT}, [this] { leave(); });
        loop_.on_signal({stop_now_signal}, [this] { loop_.stop(); });
        loop_.post([this] { tick(); });
        loop_.post([this] {
            await_readiness(steady_now() +
                            (token_ ? ready_anyway_after_joining : ready_anyway_after_restart));
        });
        environment_.log(fmt::format("{} started, at {}", name_, address_));
        try {
            loop_.run();
        } catch (const std::exception& failure) {
            // Nothing half done may reach the disk. The launcher keeps the jobs for the next start.
            environment_.log(fmt::format("cannot go on: {}", failure.what()));
            std::_Exit(EXIT_FAILURE);
        }
        shut_down();
    }

private:
    std::string path(const char* name) const { return options_.folder + '/' + name; }

    RealEnvironment::Handlers handlers() {
        return {{[this](NodeId from, std::string_view body) { node_->receive(from, body); },
                 [this](const gossip::PublicKey& key, std::string_view body,
                        const gossip::Transport::Reply& reply) { node_->on_stranger(key, body, reply); }},
                [this](const launcher::Event& event) { node_->on_launcher(event); }};
    }

    Advert advert() const {
        return {.address = address_,
                .attributes = describe_machine(settings_, name_, free_disk_),
                .only_owner = geteuid() == 0 ? "" : account_name(geteuid()),
                .problem = problem_};
    }

    void enter_pool() {
        std::optional<store::Roster> joined;
        if (token_ && !node_->has_pool()) {
            save_settings(path(api::settings_file), settings_);  // for another try, if this one fails
            Admit::Reply welcome = redeem(*token_, environment_.identity(), name_, listen_);
            settings_.merge(welcome.settings, welcome.attributes);
            settings_.merge(options_.settings, options_.attributes);
            joined = std::move(welcome.roster);
        } else if (token_ && token_->pool != node_->view().roster().pool) {
            throw Error{
                fmt::format("the node in {} belongs to another pool", options_.folder),
                "set GRID_DIR to a new folder; or, to give up that pool and its jobs, delete this one"};
        }
        store::check_place(node_->view().roster(), {name_, {address_, environment_.identity().public_key}});
        const bool has_flags =
            options_.name || options_.listen || !options_.settings.empty() || !options_.attributes.empty();
        if (has_flags || !node_->has_pool() || port_was_picked_)
            save_settings(path(api::settings_file), settings_);

        summary_ = node_->has_pool() ? "is up" : (joined ? "joined the pool" : "founded a new pool");
        if (joined) node_->join(std::move(*joined));
        if (!node_->has_pool()) node_->found();
        address_ = present_address();
        node_->advertise(advert());
    }

    std::string present_address() const {
        std::vector<gossip::Contact> peers;
        for (const auto& entry : node_->view().roster().members) {
            const gossip::Contact& contact = entry.second.contact;
            if (contact.key != environment_.identity().public_key) peers.push_back(contact);
        }
        return advertised_address(listen_, peers);
    }

    // The network may come up after the node, or give it another address. Losing it changes nothing.
    void check_address() {
        std::string address = present_address();
        if (address == address_ || is_loopback(address)) return;
        address_ = std::move(address);
        environment_.log("now at " + address_);
        node_->advertise(advert());
    }

    // Ready means that a job submitted next can run here.
    void await_readiness(Millis deadline) {
        node_->service().status([this, deadline](Result<api::Status::Reply> status) {
            const auto own = std::ranges::find(status->nodes, name_, &api::NodeStatus::name);
            const bool known = status->coordinator && own != status->nodes.end() &&
                               (own->state == "ready" || own->state == "drained");
            if (!known && steady_now() < deadline) {
                at_next_tick_ = [this, deadline] { await_readiness(deadline); };
                return;
            }
            std::vector<std::string> warnings;
            if (!problem_.empty()) warnings.push_back("this node will run no jobs: " + problem_);
            if (!known)
                warnings.push_back(status->coordinator ? "the coordinator does not hear from this node"
                                                       : unheard_reason(*status));
            environment_.database().flush([this, warnings] {
                options_.on_ready(fmt::format("{} {}, at {}", name_, summary_, address_), warnings);
            });
        });
    }

    std::string unheard_reason(const api::Status::Reply& status) const {
        return token_ ? fmt::format("the pool cannot reach this node; open TCP port {} in its firewall",
                                    listen_.port)
                      : status.warning;
    }

    void tick() {
        node_->tick();
        if (at_next_tick_) std::exchange(at_next_tick_, {})();
        if (leave_by_ && (node_->has_left() || steady_now() >= *leave_by_)) loop_.stop();
    }

    void end_turn() {
        node_->end_turn();
        environment_.sandboxes().flush();
    }

    void check_disk() {
        // Every change of an advert costs the whole pool some gossip.
        const std::uint64_t free = free_disk_bytes(options_.folder);
        if (std::max(free, free_disk_) - std::min(free, free_disk_) <= free_disk_ / 20) return;
        free_disk_ = free;
        node_->advertise(advert());
    }

    void serve(gossip::LocalRequest request) {
        const auto reply = [this, to = std::move(request.from)](const std::string& body) {
            api_->reply(to, body);
        };
        const bool trusted = request.uid == 0 || request.uid == geteuid();
        const bool is_job = request.uid - store::first_job_uid < store::job_uid_count;
        if (!trusted && (geteuid() != 0 || is_job)) {
            return reply(api::encode_error({fmt::format("this node does not serve uid {}", request.uid),
                                            "use a node that root started, or one of your own", "denied"}));
        }
        if (is_loopback(address_)) check_address();  // a token must not name a stale one
        auto name = account_names_.find(request.uid);
        if (name == account_names_.end())
            name = account_names_.emplace(request.uid, account_name(request.uid)).first;
        node_->service().handle({request.uid, request.gid}, name->second, trusted, request.body, reply);
    }

    void leave() {
        if (leave_by_) return loop_.stop();
        environment_.log("handing over, to stop");
        leave_by_ = steady_now() + handover_limit;
        node_->leave();
    }

    [[noreturn]] void shut_down() {
        environment_.sandboxes().shut_down();
        node_->say_goodbye();
        environment_.database().end_turn();
        api_.reset();
        environment_.close();
        environment_.log("stopped");
        lock_.reset();
        // Not by returning: a thread may be stuck in a user's folder.
        std::_Exit(EXIT_SUCCESS);
    }

    const DaemonOptions& options_;
    std::optional<gossip::Token> token_;
    std::optional<FolderLock> lock_;
    Settings settings_;
    std::string name_;
    gossip::Address listen_;
    bool port_was_picked_ = listen_.port == 0;
    gossip::Loop loop_;
    RealEnvironment environment_;
    std::uint64_t free_disk_;
    std::string address_, problem_, summary_;
    std::optional<Node> node_;
    std::optional<gossip::LocalRouter> api_;
    std::map<uid_t, std::string> account_names_;  // a look-up may go over the network
    std::function<void()> at_next_tick_;
    std::optional<Millis> leave_by_;
};

}  // namespace

void run_daemon(const DaemonOptions& options) {
    umask(022);
    std::signal(SIGPIPE, SIG_IGN);
    rlimit files{};
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    std::filesystem::current_path("/");
    Daemon(options).run();
}

}  // namespace grid::node
