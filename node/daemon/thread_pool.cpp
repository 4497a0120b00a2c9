#include "node/daemon/thread_pool.hpp"

#include <utility>  // Boost 1.74 needs it first

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

namespace grid::node {

struct ThreadPool::State : boost::asio::thread_pool {
    using thread_pool::thread_pool;
};

ThreadPool::ThreadPool(std::size_t threads) : state_(std::make_unique<State>(threads)) {}
ThreadPool::~ThreadPool() = default;
void ThreadPool::post(std::function<void()> work) {
    boost::asio::post(state_->get_executor(), std::move(work));
}

}  // namespace grid::node
