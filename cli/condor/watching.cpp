// condor_wait and condor_tail.
#include <fcntl.h>
#include <thread>
#include "base/file.hpp"
#include "cli/condor/jobs.hpp"
#include "cli/follow.hpp"
#include "cli/output.hpp"
#include "node/api/folder.hpp"

namespace grid::cli::condor {
namespace {

constexpr Millis log_poll_period = 50ms;
constexpr std::size_t max_event_bytes = mib;

// Which of a user log's jobs have ended.
class UserLog {
public:
    UserLog(std::string path, std::optional<job::Selector> wanted)
        : path_(std::move(path)), wanted_(wanted), file_(open_file(path_, O_RDONLY)) {}

    // False if there is nothing new.
    bool read_more() {
        const std::string more = read_up_to(file_, max_event_bytes, path_);
        unread_ += more;
        constexpr std::string_view separator = "\n...\n";
        std::size_t start = 0;
        for (std::size_t end = 0; (end = unread_.find(separator, start)) != std::string::npos;
             start = end + separator.size())
            take(unread_.substr(start, end + separator.size() - start));
        unread_.erase(0, start);
        if (unread_.size() > max_event_bytes)
            throw Error{path_ + " is not a user log", "name the file of the submit file's `log` line"};
        return !more.empty();
    }

    bool echoes = false, narrates = false;
    std::set<job::JobId> unfinished;
    std::uint64_t submitted = 0, ended = 0;

private:
    void take(const std::string& event) {
        constexpr int submit = 0, execute = 1, terminate = 5, abort = 9;
        if (echoes) print(event);
        int code = 0;
        job::JobId id;
        if (std::sscanf(event.c_str(), "%d (%lu.%u.", &code, &id.batch, &id.proc) != 3) return;
        if (wanted_ && (wanted_->batch != id.batch || wanted_->proc.value_or(id.proc) != id.proc)) return;
        if (code == submit && unfinished.insert(id).second) ++submitted;
        if (code == terminate || code == abort) ended += unfinished.erase(id);
        if (!narrates || (code != submit && code != execute && code != terminate && code != abort)) return;
        const std::size_t host = event.find('<');
        const std::string where =
            host == std::string::npos ? "" : event.substr(host, event.find('\n', host) - host);
        print(fmt::format("{}.0 {}\n", id.text(),
                          code == submit    ? "submitted"
                          : code == execute ? "executing on host " + printable(where)
                          : code == abort   ? "aborted"
                                            : "completed"));
    }

    std::string path_;
    std::optional<job::Selector> wanted_;
    Fd file_;
    std::string unread_;
};

}  // namespace

int wait(const Arguments& words) {
    Millis deadline = Millis::max();
    std::uint64_t enough = UINT64_MAX;
    bool echoes = false, narrates = false;
    Arguments operands;
    Flags flags("condor_wait", "LOG [CLUSTER | CLUSTER.PROC]", words);
    flags.option("w|ait", "SECONDS", "give up after so long", [&](const std::string& text) {
        deadline = steady_now() + 1s * std::min<std::uint64_t>(count_after("-wait", text), INT32_MAX);
    });
    flags.option("n|um", "N", "wait only for so many jobs",
                 [&](const std::string& text) { enough = count_after("-num", text); });
    flags.flag("s|tatus", "say when jobs start and end", narrates);
    flags.flag("e|cho", "print the log's events", echoes);
    flags.parse([&](const std::string& operand) { operands.push_back(operand); });
    if (operands.empty() || operands.size() > 2)
        throw Error{"condor_wait needs a user log, and perhaps an id", "for example: condor_wait job.log 7"};

    UserLog log(operands[0],
                operands.size() == 2 ? std::optional(job::Selector::parse(operands[1])) : std::nullopt);
    log.echoes = echoes;
    log.narrates = narrates;
    for (;; std::this_thread::sleep_for(log_poll_period)) {
        while (log.read_more()) flush_output();
        if (log.ended >= enough) {
            print(fmt::format("Specifed number of jobs ({}) done.\n", enough));
            return 0;
        }
        if (log.unfinished.empty() && enough == UINT64_MAX) {
            if (log.submitted == 0) warn(operands[0] + " mentions no such job");
            print("All jobs done.\n");
            return 0;
        }
        if (steady_now() >= deadline) {
            print("Time expired.\n");
            return exit_failed;
        }
    }
}

int tail(const Arguments& words) {
    api::Logs request;
    bool errors = false, no_output = false, follows = false;
    std::uint64_t most = 1024;
    Flags flags("condor_tail", "CLUSTER.PROC", words);
    flags.flag("f|ollow", "go on until the job ends", follows);
    flags.flag("stderr", "its stderr too", errors);
    flags.flag("no-stdout", "not its stdout", no_output);
    flags.option("max|bytes", "N", "how much of the end; by default 1024",
                 [&](const std::string& text) { most = count_after("-maxbytes", text); });
    flags.parse([&](const std::string& operand) {
        if (!request.id.empty())
            throw Error{"grid's condor_tail does not support a file, " + operand,
                        "look at it with `grid shell`"};
        request.id = job::Selector::parse(operand).text();
    });
    if (request.id.empty()) throw Error{"condor_tail needs a job", "for example: condor_tail 7.0"};
    if (follows && errors && !no_output)
        throw Error{"grid's condor_tail does not support following both streams", "add -no-stdout"};

    api::Client client(api::node_folder());
    for (const char* stream : {"stdout", "stderr"}) {
        request.stream = stream;
        if (request.stream == "stdout" ? no_output : !errors) continue;
        std::string end;
        std::uint64_t seen = 0;
        copy_logs(client, request, {[&](std::string_view data) {
                      seen += data.size();
                      end += data;
                      end.erase(0, end.size() - std::min<std::uint64_t>(end.size(), most));
                  }});
        print(end);
        flush_output();
        if (!follows) continue;
        request.follow = true;
        copy_logs(client, request, {[&](std::string_view data) {
                      const auto repeated = std::min<std::uint64_t>(seen, data.size());
                      seen -= repeated;
                      print(data.substr(repeated));
                      flush_output();
                  }});
    }
    return 0;
}

}  // namespace grid::cli::condor
