// grid pool recover, backup and restore, and grid remove.

#include <poll.h>
#include <unistd.h>

#include <cstring>
#include <thread>

#include "cli/backup_file.hpp"
#include "cli/commands.hpp"
#include "cli/job_view.hpp"
#include "cli/json.hpp"
#include "node/api/client.hpp"
#include "node/api/folder.hpp"

namespace grid::cli {
namespace {

using Lines = std::vector<std::string>;

// A script's stdin may be a pipe that nobody writes to.
constexpr int piped_answer_millis = 2000;
// A node that has just started does not know yet which of its peers are up.
constexpr Millis busy_patience = 30s;
constexpr Millis busy_pause = 500ms;

// With --json, stdout is for the JSON alone.
void show(const Lines& lines, bool json) {
    for (const std::string& line : lines) json ? say(line) : print(printable(line) + '\n');
    flush_output();
}

void confirm(std::string_view question, const std::string& command) {
    const bool terminal = isatty(STDIN_FILENO) != 0;
    if (terminal) std::fputs(fmt::format("{} Type yes to go on: ", question).c_str(), stderr);
    pollfd input{STDIN_FILENO, POLLIN, 0};
    std::array<char, 64> answer{};
    if (poll(&input, 1, terminal ? -1 : piped_answer_millis) == 1 &&
        read(STDIN_FILENO, answer.data(), answer.size() - 1) > 0 &&
        same_ignoring_case(trim(std::string_view(answer.data(), std::strcspn(answer.data(), "\n"))), "yes")) {
        return;
    }
    throw Error{"nothing was changed, since it was not confirmed",
                fmt::format("to go on, {}type `{} --yes`", terminal ? "answer yes, or " : "", command)};
}

template <class Request>
typename Request::Reply call_when_ready(api::Client& client, const Request& request) {
    for (const Millis deadline = steady_now() + busy_patience;; std::this_thread::sleep_for(busy_pause)) {
        try {
            return client.call(request);
        } catch (const Error& error) {
            if (error.code != "busy" || steady_now() >= deadline) throw;
        }
    }
}

Lines aftermath(std::uint32_t epoch, job::BatchId next_cluster) {
    return {
        fmt::format("The pool has begun epoch {}. The next batch will be number {}.", epoch, next_cluster),
        "Machines that already know this node follow by themselves when they are up.",
        "Any other needs `grid up --join TOKEN`, with a new token from `grid "
        "invite`.",
        "Type `grid remove NODE` for each machine that is gone for good."};
}

std::string contents_of(const api::BackupSummary& holds) {
    return fmt::format("{}, {} batch{} with {}, and {} of inputs and undelivered results",
                       counted(holds.nodes.size(), "node"), holds.batches, holds.batches == 1 ? "" : "es",
                       counted(holds.unfinished_jobs, "unfinished job"), format_size(holds.file_bytes));
}

void warn_of_gaps(const api::BackupSummary& holds) {
    for (const std::string& missing : holds.missing) warn("the backup lacks " + missing);
    if (holds.missing_sets > holds.missing.size())
        warn(fmt::format("it lacks {} more like those", holds.missing_sets - holds.missing.size()));
}

Lines restore_report(const std::string& file, const BackupLabel& label) {
    Lines lines{fmt::format("{} is a whole backup, made on {} by grid {}.", file, date_text(label.time),
                            label.release),
                fmt::format("It holds {}.", contents_of(label.holds)),
                "All that happened since then may be lost: submissions, results, settings and new machines.",
                "Jobs that had not ended by then may run again.",
                "The output of delivered jobs may be gone from `grid logs`.",
                "This node becomes the pool's only voter."};
    if (!label.holds.warning.empty())
        lines.emplace_back("The pool had no majority then, so the backup may be older than its date.");
    return lines;
}

// False if no node is running. Throws Error if the node cannot take the backup.
bool check_node(const BackupFile& file) {
    api::Client client(api::node_folder());
    try {
        call_when_ready(client, api::Restore{.roster = file.roster()});
        return true;
    } catch (const api::NodeLost& lost) {
        if (lost.how != api::NodeLost::How::absent) throw;
        return false;
    }
}

struct Restored {
    BackupLabel backup;
    std::uint32_t epoch = 0;
    job::BatchId next_cluster = 0;
    GRID_FIELDS(backup, epoch, next_cluster)
};

}  // namespace

int recover(const Consent& options) {
    api::Client client(api::node_folder());
    const auto plan = call_when_ready(client, api::Recover{});
    if (!options.json || !options.dry_run) show(plan.report, options.json);
    if (options.dry_run) {
        if (options.json) print_json(plan);
        return 0;
    }
    if (!options.yes) confirm("Begin a new epoch?", "grid pool recover");
    const auto done = client.call(api::Recover{.confirm = true, .source = plan.source});
    options.json ? print_json(done) : show(aftermath(done.epoch, done.next_cluster), false);
    return 0;
}

int backup(const std::string& path, bool json) {
    api::Client client(api::node_folder());
    NewBackupFile file(path);
    for (api::Backup::Reply reply; !reply.summary; file.add(reply))
        reply = client.call(api::Backup{reply.session});
    const api::BackupSummary& holds = file.label().holds;
    json ? print_json(file.label()) : show({fmt::format("Saved {} in {}.", contents_of(holds), path)}, false);
    warn(holds.warning);
    warn_of_gaps(holds);
    return 0;
}

int restore(const std::string& path, const Consent& options, const std::function<void()>& start) {
    BackupFile file(path);
    const bool running = check_node(file);
    Lines report = restore_report(path, file.label());
    if (!running)
        report.push_back(
            fmt::format("No node is running in {}, so one will be started.", api::node_folder()));
    show(report, options.json);
    warn_of_gaps(file.label().holds);
    if (options.dry_run) {
        if (options.json) print_json(Restored{file.label()});
        return 0;
    }
    if (!options.yes) confirm("Restore it?", "grid pool restore " + path);
    if (!running) {
        start();
        check_node(file);
    }

    api::Client client(api::node_folder());
    api::Restore::Reply reply;
    file.each_page([&](Bytes page, bool last) {
        reply = client.call(
            api::Restore{reply.session, reply.session == 0 ? file.roster() : Bytes(), std::move(page), last});
    });
    options.json ? print_json(Restored{file.label(), reply.epoch, reply.next_cluster})
                 : show(aftermath(reply.epoch, reply.next_cluster), false);
    return 0;
}

int remove_node(const api::RemoveNode& request, bool json) {
    const auto reply = api::Client(api::node_folder()).call(request);
    json ? print_json(reply) : show({fmt::format("Removed {} from the pool.", request.name)}, false);
    warn(reply.warning);
    return 0;
}

}  // namespace grid::cli
