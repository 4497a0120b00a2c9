#pragma once

// A backup's file is a line of text that names its format, release and date, then records. A record is its
// length in four bytes, a msgpack value, and a checksum of the file up to there. The last has the summary.

#include <functional>

#include "cli/drafts.hpp"
#include "node/api/file_messages.hpp"

namespace grid::cli {

struct BackupLabel {
    std::uint32_t format = 0;
    std::string release;
    std::int64_t time = 0;  // when it was begun, in seconds since 1970
    api::BackupSummary holds;
    GRID_FIELDS(format, release, time, holds)
};

// All of these throw Error.
class NewBackupFile {
public:
    explicit NewBackupFile(const std::string& path);
    // After the reply that has the summary, the file is flushed and has its name.
    void add(const api::Backup::Reply& reply);
    const BackupLabel& label() const { return label_; }

private:
    void finish();

    std::string path_;
    Drafts drafts_;
    Drafts::Draft draft_;
    BackupLabel label_;
    std::string checksum_;
};

class BackupFile {
public:
    // Checks all of it.
    explicit BackupFile(std::string path);
    // Checks it again, as it goes. `take` is told which page is the last.
    void each_page(const std::function<void(Bytes page, bool last)>& take);
    const BackupLabel& label() const { return label_; }
    const Bytes& roster() const { return roster_; }

private:
    std::string read_heading();
    std::string read_exactly(std::uint64_t& offset, std::size_t count) const;
    Error damaged(std::uint64_t offset) const;

    std::string path_;
    Fd file_;
    BackupLabel label_;
    Bytes roster_;
};

}  // namespace grid::cli
