#pragma once

#include <memory>
#include <string>

#include "cli/preflight.hpp"
#include "node/api/client.hpp"

namespace grid::cli {

// Unique, for one batch's requests.
std::string new_key();
// Throws Error if it was deleted.
std::string current_folder();

// One batch on its way to the queue, a step at a time.
class Submission {
public:
    // Checks the files and prints the warnings. `id` is the reserved number, if any. Throws Error.
    Submission(job::Batch batch, std::string key, job::BatchId id, bool from_file);

    void create_folders() const { files_.outputs.create(); }
    void upload(api::Client& client);
    // After upload(), and only once. Prints the node's warnings.
    api::Submit::Reply queue(api::Client& client);

private:
    std::uint64_t send_inputs(api::Client& client) const;

    std::shared_ptr<job::Batch> batch_;
    std::string key_;
    Preflight files_;
    std::uint64_t uploaded_ = 0;
};

}  // namespace grid::cli
