#include "node/launcher/journal.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

#include "node/launcher/protocol.hpp"

namespace grid::launcher {
namespace {

// Dead records allowed beyond a few for each job: about 200 KB, or a rewrite every thousand jobs.
constexpr std::size_t spare_records = 4096;
// A launcher's jobs are bounded, and so is its file, well below this.
constexpr std::size_t max_file_bytes = gib;

Exit lost(const char* cause) { return failed({cause, "run the job again"}, true); }

}  // namespace

// The file is the boot's id and then these, all framed.
struct Journal::Record {
    std::string name;
    std::optional<Exit> exit;
    bool forgotten = false;
    GRID_FIELDS(name, exit, forgotten)
};

Journal::Journal(std::string path)
    : path_(std::move(path)), boot_id_(read_file("/proc/sys/kernel/random/boot_id", kib)) {
    if (access(path_.c_str(), F_OK) == 0) load();
    save();
}

void Journal::load() {
    const std::string content = read_file(path_, max_file_bytes);
    std::string_view rest = content;
    const bool same_boot = take_frame(rest) == boot_id_;
    try {
        while (const auto bytes = take_frame(rest)) apply(decode<Record>(*bytes));
    } catch (const Error&) {
        // A power cut can leave any bytes at the end. The records before them stand.
    }
    for (auto& [name, exit] : jobs_) {
        if (!same_boot) exit = lost("the machine restarted before the job's result was collected");
        if (!exit) exit = lost("the job died with its launcher");
    }
}

void Journal::started(const std::string& name) { add({.name = name}); }

void Journal::exited(const std::string& name, const Exit& exit) { add({.name = name, .exit = exit}); }

void Journal::forget(const std::string& name) { add({.name = name, .forgotten = true}); }

void Journal::apply(const Record& record) {
    if (record.forgotten) {
        jobs_.erase(record.name);
    } else {
        jobs_[record.name] = record.exit;
    }
}

void Journal::add(const Record& record) {
    apply(record);
    unsaved_ += frame(encode(record));
    ++records_;
}

void Journal::save() {
    try {
        if (!file_ || records_ > 3 * jobs_.size() + spare_records) {
            rewrite();
        } else {
            write_all(file_, unsaved_, path_);
        }
    } catch (const Error&) {
        file_ = Fd{};
        unlink(temporary().c_str());
    }
    unsaved_.clear();
}

void Journal::rewrite() {
    std::string content = frame(boot_id_);
    for (const auto& [name, exit] : jobs_) content += frame(encode(Record{.name = name, .exit = exit}));
    file_ = open_file(temporary(), O_WRONLY | O_CREAT | O_TRUNC);
    write_all(file_, content, temporary());
    if (rename(temporary().c_str(), path_.c_str()) != 0) throw os_error("save " + path_);
    records_ = jobs_.size();
}

}  // namespace grid::launcher
