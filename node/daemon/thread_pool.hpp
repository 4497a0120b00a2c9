#pragma once

#include <functional>
#include <memory>

namespace grid::node {

// Asio's, behind a light header. Destroying it waits for the work under way and drops the rest.
class ThreadPool {
public:
    explicit ThreadPool(std::size_t threads);
    ~ThreadPool();
    void post(std::function<void()> work);

private:
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace grid::node
