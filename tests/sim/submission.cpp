#include "tests/sim/submission.hpp"

#include "job/program.hpp"
#include "tests/sim/memory_folders.hpp"

namespace grid::sim {
namespace {

std::vector<std::string> input_names(const Submission& submission) {
    std::vector<std::string> names(submission.program.inputs);
    for (std::size_t i = 0; i < names.size(); ++i)
        names[i] = fmt::format("input-{}-of-{}", i, submission.key);
    return names;
}

job::Batch batch_of(const Submission& submission) {
    const job::Batch one = job::batch_of({.argv = submission.program.argv(),
                                          .folder = submission.folder(),
                                          .inputs = input_names(submission),
                                          .attributes = submission.attributes});
    job::Attributes job = one.shared;
    job["UserLog"] = classad::quote(submission.user_log());
    job::BatchBuilder builder;
    for (job::Proc proc = 0; proc < submission.count; ++proc) {
        job["Out"] = classad::quote(submission.stdout_path(proc));
        builder.add(job);
    }
    return builder.finish();
}

}  // namespace

std::string Submission::user_log() const {
    return shares_log ? MemoryFolders::shared_log : fmt::format("/home/logs/{}.log", key);
}

api::Upload Submission::upload() const {
    api::Upload request{.key = key};
    if (!delivers) return request;
    for (const std::string& name : input_names(*this))
        request.parts.push_back({.path = folder() + '/' + name, .data = content_of(name, input_bytes)});
    return request;
}

api::Submit Submission::submit() const {
    if (delivers) return {.key = key, .batch = batch_of(*this), .uploaded = program.inputs};
    api::Submit request{.key = key, .command = program.argv(), .count = count, .attributes = attributes};
    for (const std::string& name : input_names(*this)) request.files[name] = content_of(name, input_bytes);
    return request;
}

}  // namespace grid::sim
