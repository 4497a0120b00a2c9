#include "cli/condor/dag_files.hpp"
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>
#include <filesystem>
#include <set>
#include "base/codec.hpp"
#include "base/flush.hpp"
#include "base/hash.hpp"

namespace grid::cli::condor {
namespace {

constexpr int max_rescues = 999;
constexpr std::size_t max_journal_bytes = gib;

using JournalRecord = std::variant<std::pair<job::BatchId, job::dag::Dag>, DagJournal::Entry, Done>;

std::string rescue_path(const std::string& path, int number) {
    return fmt::format("{}.rescue{:03}", path, number);
}

int last_rescue(const std::string& path) {
    int number = max_rescues;
    while (number > 0 && access(rescue_path(path, number).c_str(), F_OK) != 0) --number;
    return number;
}

// A record follows its size and its hash, so one that a power cut tore is known.
std::optional<std::string_view> take_record(std::string_view& rest) {
    std::uint64_t size = 0;
    constexpr std::size_t head = sizeof size + sizeof(Hash);
    if (rest.size() < head) return std::nullopt;
    std::memcpy(&size, rest.data(), sizeof size);
    const std::string_view record = rest.substr(head, size);
    if (bytes_of(hash_of(record)) != rest.substr(sizeof size, sizeof(Hash))) return std::nullopt;
    rest.remove_prefix(head + record.size());
    return record;
}

}  // namespace

job::dag::Dag load_dag(const std::string& path, bool with_rescue) {
    job::dag::Dag dag = job::dag::read_dag(read_file(path, job::dag::max_file_bytes), path);
    const int number = with_rescue ? last_rescue(path) : 0;
    if (number == 0) return dag;
    const std::string rescue = rescue_path(path, number);
    const std::vector<std::string> listed =
        job::dag::read_rescue(read_file(rescue, job::dag::max_file_bytes), rescue);
    const std::set done(listed.begin(), listed.end());
    for (job::dag::Node& node : dag.nodes) node.done |= done.contains(node.name);
    return dag;
}

void write_rescue(const std::string& path, const job::dag::Dag& dag, const job::dag::Progress& progress) {
    std::string text = "# The next run skips these nodes. Take a line out to run its node again.\n";
    for (std::size_t node = 0; node < dag.nodes.size(); ++node) {
        if (progress.state(node).step == job::dag::Step::done)
            text += fmt::format("DONE {}\n", dag.nodes[node].name);
    }
    replace_file(rescue_path(path, std::min(last_rescue(path) + 1, max_rescues)), text, 0666);
}

void set_rescues_aside(const std::string& path) {
    for (int number = last_rescue(path); number > 0; --number) {
        const std::string rescue = rescue_path(path, number);
        if (rename(rescue.c_str(), (rescue + ".old").c_str()) != 0 && errno != ENOENT)
            throw os_error("rename " + rescue);
    }
}

DagJournal::DagJournal(const std::string& dag_path)
    : path_(dag_path + ".journal"), file_(open_file(path_, O_RDWR | O_CREAT | O_APPEND, 0666)) {
    if (flock(file_.get(), LOCK_EX | LOCK_NB) != 0)
        throw Error{dag_path + " is running already", "wait for it, or remove it with condor_rm", "busy"};
    const std::string bytes = read_up_to(file_, max_journal_bytes, path_);
    std::string_view rest = bytes;
    while (const auto text = take_record(rest)) {
        auto record = decode<JournalRecord>(*text);
        if (auto* start = std::get_if<0>(&record)) std::tie(found_.run, found_.dag) = std::move(*start);
        if (const auto* entry = std::get_if<Entry>(&record)) found_.entries.push_back(*entry);
        found_.is_over = std::holds_alternative<Done>(record);
    }
    if (ftruncate(file_.get(), static_cast<off_t>(bytes.size() - rest.size())) != 0)
        throw os_error("write " + path_);
}

void DagJournal::begin(job::BatchId run, const job::dag::Dag& dag) {
    if (ftruncate(file_.get(), 0) != 0) throw os_error("write " + path_);
    append(encode(JournalRecord{std::pair{run, dag}}));
    flush_together({std::filesystem::absolute(path_).parent_path()});
    found_ = {run, dag};
}

void DagJournal::add(const Entry& entry) { append(encode(JournalRecord{entry})); }

void DagJournal::end() { append(encode(JournalRecord{Done{}})); }

void DagJournal::append(const std::string& record) {
    const std::uint64_t size = record.size();
    write_all(
        file_,
        std::string(reinterpret_cast<const char*>(&size), sizeof size).append(bytes_of(hash_of(record))) +
            record,
        path_);
    if (fdatasync(file_.get()) != 0) throw os_error("flush " + path_);
}

job::dag::Progress replay(const DagJournal::Contents& journal) {
    job::dag::Progress progress(journal.dag);
    for (const DagJournal::Entry& entry : journal.entries) progress.record(entry.node, entry.result);
    return progress;
}

}  // namespace grid::cli::condor
