#pragma once

#include <fcntl.h>
#include <zmq_addon.hpp>

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "base/file.hpp"
#include "node/api/folder.hpp"
#include "node/api/wire.hpp"

namespace grid::test {

// Listens where a node would, and answers as the test says. A request with no handler gets no answer.
class FakeNode {
public:
    // `prepare` sets handlers before any request can arrive.
    explicit FakeNode(const std::string& folder, const std::function<void(FakeNode&)>& prepare = {})
        : folder_(open_file(folder, O_PATH)) {
        if (prepare) prepare(*this);
        socket_.set(zmq::sockopt::linger, 0);
        socket_.bind("ipc://" + path_through(folder_, api::socket_file));
        server_ = std::thread([this] { serve(); });
    }
    FakeNode(const FakeNode&) = delete;
    ~FakeNode() {
        context_.shutdown();
        server_.join();
    }

    // `handler` runs on another thread, and may throw Error.
    template <class Request>
    void on(const std::function<typename Request::Reply(const Request&)>& handler) {
        const std::lock_guard lock(mutex_);
        handlers_[Request::op] = [handler](const std::string& request) {
            return api::encode_reply(handler(decode<Request>(request)));
        };
    }

    template <class Request>
    void answer(const typename Request::Reply& reply) {
        on<Request>([reply](const Request&) { return reply; });
    }

    // The requests of one kind so far, once there are at least `least`; fewer only if they never come.
    template <class Request>
    std::vector<Request> received(std::size_t least = 0) {
        std::unique_lock lock(mutex_);
        const auto& seen = seen_[std::string(Request::op)];
        arrival_.wait_for(lock, std::chrono::minutes(1), [&] { return seen.size() >= least; });
        std::vector<Request> requests;
        requests.reserve(seen.size());
        for (const std::string& request : seen) requests.push_back(decode<Request>(request));
        return requests;
    }

private:
    void serve() try {
        for (zmq::multipart_t message; message.recv(socket_);) {
            const auto reply = handle(message.remove().to_string());
            if (!reply) continue;
            message.addstr(*reply);
            message.send(socket_);
        }
    } catch (const zmq::error_t&) {
        socket_.close();  // the context was shut down
    }

    std::optional<std::string> handle(const std::string& request) {
        const std::string op(Document(request).root().find("op")->text());
        const std::lock_guard lock(mutex_);
        seen_[op].push_back(request);
        arrival_.notify_all();
        if (!handlers_.contains(op)) return std::nullopt;
        try {
            return handlers_.at(op)(request);
        } catch (const Error& error) {
            return api::encode_error(error);
        }
    }

    Fd folder_;
    zmq::context_t context_;
    zmq::socket_t socket_{context_, zmq::socket_type::router};
    std::mutex mutex_;
    std::condition_variable arrival_;
    std::map<std::string_view, std::function<std::string(const std::string&)>> handlers_;
    std::map<std::string, std::vector<std::string>> seen_;
    std::thread server_;
};

// The Error that `action` throws; one with the code "none" if it throws nothing.
template <class Action>
Error error_of(const Action& action) {
    try {
        action();
    } catch (const Error& error) {
        return error;
    }
    return {"nothing was thrown", "", "none"};
}

}  // namespace grid::test
