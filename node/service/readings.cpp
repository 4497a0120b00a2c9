#include "node/service/readings.hpp"

#include <fmt/format.h>
#include "job/dialects/htcondor.hpp"
#include "job/dialects/openpai/protocol.hpp"
#include "job/dialects/scripts/script.hpp"
#include "job/gang.hpp"
#include "job/paths.hpp"
#include "job/places.hpp"
#include "job/pool_folder.hpp"
#include "job/program.hpp"
#include "job/runs.hpp"
#include "job/words.hpp"
#include "node/launcher/launch.hpp"
#include "node/service/uploads.hpp"

namespace grid::node {
namespace {

// A request's files have no folder to come from, so they are listed as if they lay in the root.
constexpr const char* request_folder = "/";

std::vector<std::string> input_names(const api::Submit& request) {
    std::vector<std::string> names = request.inputs;
    for (const auto& file : request.files) names.push_back(file.first);
    return names;
}

job::Attributes row_as_text(const job::PlainAd& row) {
    job::Attributes texts;
    for (const auto& [name, value] : row) {
        const auto text_of = [&, name = name]<class T>(const T& held) -> std::string {
            if constexpr (std::is_same_v<T, std::monostate>) {
                throw Error{fmt::format("a row has no value for \"{}\"", printable(name.substr(0, 80))),
                            "give text or a number"};
            } else {
                return fmt::to_string(held);
            }
        };
        texts[name] = std::visit(text_of, value.held);
    }
    return texts;
}

job::Batch command_batch(const api::Submit& request) {
    if (request.command.empty() && request.image.empty())
        throw Error{"the submit has no command", R"(add one, such as "command": ["/bin/echo", "hello"])"};
    job::Command command{.argv = request.command,
                         .folder = request_folder,
                         .inputs = input_names(request),
                         .count = request.count,
                         .attributes = request.attributes,
                         .image = request.image};
    if (request.rows && request.rows->empty())
        throw Error{R"("rows" is empty)", "give at least one, or leave it out"};
    if (request.rows) std::ranges::transform(*request.rows, std::back_inserter(command.rows), row_as_text);
    return job::batch_of(std::move(command));
}

void give_all_sent(job::Batch& batch, const api::Submit& request) {
    // Each folder brings all that is in it.
    std::set<std::string> tops;
    for (const std::string& name : input_names(request))
        tops.insert(classad::quote('/' + name.substr(0, name.find('/'))));
    if (!tops.empty()) batch.shared["TransferInput"] = '{' + join({tops.begin(), tops.end()}, ", ") + '}';
}

job::Batch protocol_batch(const api::Submit& request, const Circumstances& now, store::ManifestWriter& inputs,
                          std::vector<std::string>& warnings) {
    job::openpai::Protocol protocol = job::openpai::read_protocol(*request.file, request.name);
    add_named_file(inputs, job::script_source(job::ScriptDialect::openpai).substr(1),
                   Bytes(script_of(protocol)));
    job::Batch batch = batch_of(protocol, {request_folder, now.user});
    warnings = std::move(protocol.warnings);
    give_all_sent(batch, request);
    if (!request.folder) return batch;
    batch.shared[job::attribute::pool_folder] = "true";
    batch.shared["TransferInput"] = fmt::format("{{\"{}/\"}}", job::pool_folder_source);
    return batch;
}

job::Batch script_batch(const api::Submit& request, job::ScriptDialect dialect, const Circumstances& now,
                        store::ManifestWriter& inputs, std::vector<std::string>& warnings) {
    job::scripts::Wishes wishes{dialect};
    const std::string source = job::script_source(dialect);
    add_named_file(inputs, source.substr(1),
                   Bytes(job::scripts::read_script(*request.file, request.name, wishes)));
    const job::scripts::Context context{
        .folder = request_folder,
        .user = now.user,
        .batch_id = [&] { return now.id; },
        .machine_cpus = [&] { return api::cpus_for_gangs(now.machines, wishes.desktops); },
        .find_element = [](const job::scripts::ScriptId&) -> job::Selector {
            throw Error{"a script that is sent to a node cannot wait for an array's element",
                        "name the whole array, or use GridAfter"};
        },
        .folder_in_job = launcher::inside::job_folder};
    job::Batch batch = job::scripts::batch_of(wishes, std::string(job::base_name(request.name)), {}, context);
    warnings = std::move(wishes.warnings);
    give_all_sent(batch, request);
    return batch;
}

job::Batch htcondor_batch(const api::Submit& request, const Circumstances& now,
                          std::vector<std::string>& warnings) {
    job::SentFiles sent;
    for (const std::string& name : request.inputs) sent['/' + name];
    for (const auto& [name, data] : request.files) sent['/' + name] = data;
    // The same request must make the same batch.
    const job::SubmitContext context{.folder = request_folder,
                                     .unix_time = now.unix_time,
                                     .seed = now.id,
                                     .batch_id = [&](std::size_t) { return now.id; },
                                     .sent = &sent};
    job::Submission read = job::read_htcondor(*request.file, request.name, context);
    if (read.batches.empty())
        throw Error{printable(request.name) + " makes no jobs", "check its queue statement"};
    if (read.batches.size() > 1)
        throw Error{printable(request.name) + " names several executables, and so makes several batches",
                    "submit each by itself"};
    warnings = std::move(read.warnings);
    read.batches.front().shared[job::attribute::dialect] = classad::quote("htcondor");
    return std::move(read.batches.front());
}

void check_all_sent(const job::Batch& batch, job::BatchId id, const store::ManifestWriter& inputs) {
    std::set<std::string_view> sent;
    for (const store::File& file : inputs.files()) sent.insert(file.path);
    const auto check = [&](const classad::Ad& ad) {
        for (const job::Input& input : job::inputs_of(ad).files) {
            if (!sent.contains(input.source))
                throw Error{fmt::format("the input {} was not sent", printable(input.source.substr(1))),
                            R"(add it to "files", or "put" it)"};
        }
    };
    job::BatchReader jobs({std::shared_ptr<void>(), &batch});
    job::for_each_run(jobs, id, job::input_attributes,
                      [&](const classad::Ad& ad, job::Proc, job::Proc) { job::for_each_rank(ad, check); });
}

job::Batch file_batch(const api::Submit& request, const Circumstances& now, store::ManifestWriter& inputs,
                      std::vector<std::string>& warnings) {
    if (!request.command.empty() || request.rows || request.count != 1 || !request.image.empty())
        throw Error{R"(a "file" says itself what to run)", "leave out command, rows, count and image"};
    std::set<std::string> folders;
    for (const std::string& name : input_names(request)) {
        for (auto slash = name.find('/'); slash != std::string::npos; slash = name.find('/', slash + 1))
            folders.insert('/' + name.substr(0, slash));
    }
    for (const std::string& folder : folders) inputs.add_folder(folder, 0755);
    const job::ScriptDialect dialect = job::scripts::dialect_of(*request.file);
    job::Batch batch = dialect == job::ScriptDialect::none ? htcondor_batch(request, now, warnings)
                       : dialect == job::ScriptDialect::openpai
                           ? protocol_batch(request, now, inputs, warnings)
                           : script_batch(request, dialect, now, inputs, warnings);
    for (const auto& [name, source] : request.attributes) job::set_for_all(batch, name, source);
    check_all_sent(batch, now.id, inputs);
    return batch;
}

}  // namespace

job::Batch batch_in(api::Submit& request, const Circumstances& now, store::ManifestWriter& inputs,
                    std::vector<std::string>& warnings) {
    if (request.batch) return std::move(*request.batch);
    for (const auto& [name, data] : request.files) add_named_file(inputs, name, data);
    return request.file ? file_batch(request, now, inputs, warnings) : command_batch(request);
}

void check_for_folder(const api::Submit& request) {
    if (!request.file || request.batch || request.uploaded != 0 || !input_names(request).empty() ||
        !request.attributes.empty())
        throw Error{R"("folder" goes with a "file" alone)",
                    "save its inputs in the folder, and leave out the other fields"};
    // For its own words on what is wrong.
    if (job::scripts::dialect_of(*request.file) != job::ScriptDialect::openpai) {
        job::openpai::read_protocol(*request.file, request.name);
        throw Error{printable(request.name) + " does not begin as OpenPAI's protocol does",
                    "make protocolVersion: 2 its first line"};
    }
}

void check_homeless(const job::Batch& batch) {
    if (job::has_attribute(batch, job::attribute::dag))
        throw Error{"a DAG runs on the machine that submits it, and this one has no node",
                    "submit it on a machine of the pool", "denied"};
    if (job::has_attribute(batch, job::attribute::on_home))
        throw Error{"a job whose files are not transferred runs where they are, and this machine has no node",
                    "remove should_transfer_files = NO", "denied"};
}

}  // namespace grid::node
