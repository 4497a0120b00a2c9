#include "node/daemon/reception.hpp"

#include <unistd.h>

#include "node/accounts.hpp"

namespace grid::node {

Reception::Reception(gossip::Loop& loop, const std::string& path, Service& service,
                     std::function<void()> before_each)
    : service_(service),
      before_each_(std::move(before_each)),
      socket_(loop, path, 2 * api::max_message_bytes,
              [this](gossip::LocalRequest request) { serve(std::move(request)); }) {}

void Reception::serve(gossip::LocalRequest request) {
    const auto reply = [this, to = std::move(request.from)](const std::string& body) {
        socket_.reply(to, body);
    };
    const bool trusted = request.uid == 0 || request.uid == geteuid();
    const bool is_job = request.uid - store::first_job_uid < store::job_uid_count;
    if (!trusted && (geteuid() != 0 || is_job)) {
        return reply(api::encode_error({fmt::format("this node does not serve uid {}", request.uid),
                                        "use a node that root started, or one of your own", "denied"}));
    }
    before_each_();
    auto name = account_names_.find(request.uid);
    if (name == account_names_.end())
        name = account_names_.emplace(request.uid, account_name(request.uid)).first;
    service_.handle({request.uid, request.gid}, name->second, trusted, request.body, reply);
}

}  // namespace grid::node
