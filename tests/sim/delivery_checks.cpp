#include "tests/sim/delivery_checks.hpp"

#include <cstdio>

namespace grid::sim {
namespace {

using store::EventKind;

// HTCondor's event number, and the job.
using Entries = std::vector<std::pair<unsigned, store::Proc>>;

Entries expected_entries(const std::vector<History::Happening>& history) {
    constexpr std::array<unsigned, 7> codes{0, 1, 4, 5, 12, 13, 9};
    Entries entries;
    for (const auto& [event, attempt] : history) {
        if (event.kind == EventKind::requeued && attempt->started_at == 0ms) continue;
        for (store::Proc proc = event.first; proc < event.end; ++proc)
            entries.emplace_back(codes.at(static_cast<std::size_t>(event.kind)), proc);
    }
    return entries;
}

// Leaves out an unfinished entry at the end.
Entries written_entries(World& world, std::string_view log, store::BatchId batch) {
    constexpr std::string_view end_of_entry = "\n...\n", end_of_id = ".000) ";
    constexpr unsigned note = 8;
    Entries entries;
    for (auto end = log.find(end_of_entry); end != std::string_view::npos; end = log.find(end_of_entry)) {
        const std::string entry(log.substr(0, end));
        log.remove_prefix(end + end_of_entry.size());
        unsigned code = 0;
        store::JobId job;
        world.require(std::sscanf(entry.c_str(), "%3u (%lu.%u.000) ", &code, &job.batch, &job.proc) == 3 &&
                          entry.find(end_of_id) == entry.rfind(end_of_id),
                      "a user log has the damaged entry {}", entry);
        if (job.batch == batch && code != note) entries.emplace_back(code, job.proc);
    }
    return entries;
}

}  // namespace

bool Delivery::check_user_log() const {
    const Entries expected = expected_entries(history);
    const Entries written = written_entries(world, folders.read(submission.user_log()), batch);
    const auto wrong = std::ranges::mismatch(written, expected).in1;
    world.require(wrong == written.end(), "entry {} in the user log of batch {} is out of turn",
                  wrong - written.begin(), batch);
    return written.size() == expected.size();
}

void Delivery::check_files() const {
    std::map<std::string, std::string> expected;
    std::map<std::string, store::JobId> first_to_return;
    for (const History::Happening& happening : history) {
        if (!happening.has_result()) continue;
        const store::AttemptId id = happening.event.attempt_id();
        expected[submission.stdout_path(id.job.proc)] = submission.program.printed(id);
        for (const auto& [name, content] : submission.program.written(id)) {
            const std::string path = submission.folder() + '/' + name;
            const bool taken = first_to_return.try_emplace(name, id.job).first->second != id.job;
            expected[taken ? path + '.' + id.job.text() : path] = content;
        }
    }
    for (const auto& [path, content] : expected)
        world.require(folders.read(path) == content, "{} is missing, torn or another attempt's", path);
    for (const std::string& path : folders.list(submission.folder()))
        world.require(expected.contains(path), "{} was left behind", path);
}

}  // namespace grid::sim
