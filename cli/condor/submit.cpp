// condor_submit.
#include "cli/submit.hpp"
#include <fcntl.h>
#include <unistd.h>
#include "base/file.hpp"
#include "cli/condor/flags.hpp"
#include "cli/output.hpp"
#include "node/api/folder.hpp"

namespace grid::cli::condor {
namespace {

constexpr std::size_t max_dots = 10'000;

std::string progress_of(const char* title, std::uint64_t jobs) {
    return title + std::string(std::min<std::uint64_t>(jobs, max_dots), '.') + '\n';
}

void write_dry_run(const SubmitOptions& options, const std::string& path) {
    std::vector<job::Batch> batches = read_batches(options, [](std::size_t nth) { return nth + 1; });
    const Fd file =
        path == "-" ? Fd(dup(STDOUT_FILENO)) : open_file(path, O_WRONLY | O_CREAT | O_TRUNC, 0666);
    std::string summary;
    std::uint64_t total = 0;
    for (job::BatchId id = 1; id <= batches.size(); ++id) {
        job::BatchReader jobs(std::make_shared<job::Batch>(std::move(batches[id - 1])));
        for (job::Proc proc = 0; proc < jobs.batch().count; ++proc, ++total) {
            std::string text;
            for (const auto& [name, expr] : jobs.ad(id, proc))
                text += fmt::format("{}={}\n", name, printable(expr.submit_text()));
            write_all(file, text + '\n', path);
        }
        summary += fmt::format("{} job(s) dry-run to cluster {}.\n", jobs.batch().count, id);
    }
    print(progress_of("Dry-Run job(s)", total) + summary);
}

}  // namespace

int submit(const Arguments& words) {
    SubmitOptions options;
    job::Additions& added = options.additions;
    bool terse = false;
    std::optional<std::string> dry_run;
    const auto take_file = [&](const std::string& file) {
        if (!options.file.empty())
            throw Error{fmt::format("there are two submit files, {} and {}", options.file, file),
                        "submit one at a time"};
        options.file = file;
    };
    Flags flags("condor_submit", "[KEY=VALUE]... [FILE | -]", words);
    flags.flag("t|erse", "print only the first and the last id", terse);
    flags.option("a|ppend", "LINE", "as if it stood before the queue statement",
                 [&](const std::string& line) { added.appended.push_back(line); });
    flags.option("b|atch-name", "NAME", "as condor_q shows it",
                 [&](const std::string& name) { options.attributes["JobBatchName"] = classad::quote(name); });
    flags.flag("q|ueue", "the words up to the next flag are the queue statement",
               [&] { added.queue = join(flags.operands(), " "); });
    flags.option("dry|-run", "FILE", "write the jobs' ads there, or to - for stdout, and submit nothing",
                 [&](const std::string& file) { dry_run = file; });
    flags.option("f|ile", "FILE", "the submit file, even if its name has an =", take_file);
    flags.parse([&](const std::string& operand) {
        operand.find('=') == std::string::npos ? take_file(operand) : added.first.push_back(operand);
    });
    // With a queue statement of its own, the command line may be all there is.
    if (options.file.empty()) options.file = added.queue && isatty(STDIN_FILENO) != 0 ? "/dev/null" : "-";
    if (dry_run) {
        write_dry_run(options, *dry_run);
        return 0;
    }

    api::Client client(api::node_folder());
    std::string summary;
    std::uint64_t total = 0;
    queue_file(options, client, [&](const Submission& submission, const api::Submit::Reply& reply) {
        // condor_wait takes a log with no job in it for one whose jobs are done.
        submission.await_user_log(reply.cluster);
        summary += terse ? fmt::format("{0}.0 - {0}.{1}\n", reply.cluster, reply.jobs - 1)
                         : fmt::format("{} job(s) submitted to cluster {}.\n", reply.jobs, reply.cluster);
        total += reply.jobs;
    });
    print(terse ? summary : progress_of("Submitting job(s)", total) + summary);
    return 0;
}

}  // namespace grid::cli::condor
