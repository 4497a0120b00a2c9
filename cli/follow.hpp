#pragma once

// Keeping up with jobs for as long as they take. An outage of the pool is waited out, and so is a restart
// of this machine's node.

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "node/api/client.hpp"

namespace grid::cli {

// Empty if `timeout` passed first. The request's own timeout is ignored.
std::optional<api::Wait::Reply> wait_for_jobs(api::Client& client, api::Wait request,
                                              std::optional<Millis> timeout = {});

struct LogSink {
    std::function<void(std::string_view data)> write;
    std::function<void(std::string_view text)> note;  // a new attempt began; may be empty
};

// Copies what the job has written so far. With `follow` it goes on until the named attempt ends or, if none
// is named, through every attempt until the job ends or is held.
void copy_logs(api::Client& client, api::Logs request, const LogSink& sink);

}  // namespace grid::cli
