#include "cli/submission.hpp"

#include <sys/stat.h>

#include <filesystem>

#include "base/hash.hpp"
#include "cli/output.hpp"

namespace grid::cli {

std::string new_key() { return to_hex(random_bytes(16)); }

std::string current_folder() {
    std::error_code error;
    std::string folder = std::filesystem::current_path(error);
    if (error) throw Error("cannot tell the current folder: " + error.message(), "cd to one that exists");
    return folder;
}

Submission::Submission(job::Batch batch, std::string key, job::BatchId id)
    : batch_(std::make_shared<job::Batch>(std::move(batch))), key_(std::move(key)) {
    const mode_t mask = umask(0);
    umask(mask);
    batch_->shared["SubmitUmask"] = std::to_string(mask);
    job::BatchReader jobs(batch_);
    files_ = check_files(jobs, id, [](const Error& error) { throw Error(error); });
    for (const std::string& warning : files_.warnings) warn(warning);
}

void Submission::upload(api::Client& client) {
    uploaded_ = files_.inputs.upload(key_, [&](const api::Upload& message) { client.call(message); });
}

api::Submit::Reply Submission::queue(api::Client& client) {
    try {
        auto reply =
            client.call(api::Submit{.key = key_, .batch = std::move(*batch_), .uploaded = uploaded_});
        for (const std::string& warning : reply.warnings) warn(warning);
        return reply;
    } catch (api::NodeLost& lost) {
        if (lost.code == "unavailable") lost.cure += "; the jobs may have been queued, so check `grid jobs`";
        throw;
    }
}

}  // namespace grid::cli
