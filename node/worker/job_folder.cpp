#include "node/worker/job_folder.hpp"

#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "base/error.hpp"
#include "base/file.hpp"

namespace grid::node {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_depth = 100;
constexpr std::size_t end_of_errors_bytes = 2 * kib;
// They count against no quota, and a flood of output is one reason to stop a job.
constexpr std::uint64_t max_stopped_log_bytes = 16 * mib;
// Python leaves this beside any module that it imports.
constexpr std::string_view never_returned = "__pycache__";

void copy_blob(const std::string& source, const Fd& target, std::uint64_t size, const std::string& name) {
    const Fd from = open_file(source, O_RDONLY);
    while (size > 0) {
        const ssize_t copied = sendfile(target.get(), from.get(), nullptr, size);
        if (copied == 0) errno = EIO;
        if (copied <= 0) throw os_error("copy the input " + name);
        size -= static_cast<std::uint64_t>(copied);
    }
}

// Each input's is different, so that one that is moved over another counts as a change.
timespec stamp_of(const Setup& setup, const store::File& input) {
    return {setup.stamp.count(), &input - setup.inputs.files.data()};
}

void add_file(store::ManifestWriter& result, const std::string& path, std::string name, std::uint32_t mode,
              std::uint64_t skipped = 0) {
    const Fd file = open_file(path, O_RDONLY | O_NOFOLLOW);
    result.begin_file(std::move(name), mode);
    if (skipped > 0) {
        result.append(fmt::format("[grid: the job was stopped, and the first {} were dropped]\n",
                                  format_size(skipped)));
        if (lseek(file.get(), static_cast<off_t>(skipped), SEEK_SET) < 0) throw os_error("read " + path);
    }
    std::string piece;
    do {
        piece = read_up_to(file, store::chunk_bytes, path);
        result.append(piece);
    } while (piece.size() == store::chunk_bytes);
    result.end_file();
}

std::string end_of(const std::string& path, std::uint64_t count) {
    const std::uint64_t size = fs::file_size(path);
    if (size == 0) return {};
    return read_at(open_file(path, O_RDONLY), size - std::min(size, count), count, path);
}

// What is left of both logs rides in a manifest, and so needs no room.
void cut_log(const std::string& path) {
    constexpr std::uint64_t kept_bytes = store::ManifestWriter::inline_bytes / 2 - 100;
    const std::uint64_t size = fs::file_size(path);
    if (size <= store::ManifestWriter::inline_bytes / 2) return;
    const std::string text = fmt::format("[grid: the disk was full, so the first {} were dropped]\n{}",
                                         format_size(size - kept_bytes), end_of(path, kept_bytes));
    write_all(open_file(path, O_WRONLY | O_TRUNC), text, path);
}

class Collector {
public:
    Collector(const Setup& setup, const launcher::AttemptPaths& paths, store::ManifestWriter& result)
        : setup_(setup),
          root_(fs::canonical(paths.job)),
          result_(result),
          findings_{.end_of_errors = end_of(setup.launch.merge_stderr ? paths.stdout_file : paths.stderr_file,
                                            end_of_errors_bytes)} {
        add_file(result, paths.stdout_file, std::string(store::result_stdout), 0666);
        add_file(result, paths.stderr_file, std::string(store::result_stderr), 0666);
    }

    Findings collect() {
        unlock(root_, S_IRUSR | S_IXUSR);
        if (!setup_.outputs.declared) add_contents(root_, "", 0);
        for (const std::string& declared : setup_.outputs.declared.value_or(std::vector<std::string>{})) {
            std::error_code absent;
            const fs::path path = fs::canonical(root_ / declared, absent);
            const std::string name = setup_.outputs.returned_name(declared);
            if (absent || !is_inside(path) || (name.empty() && !fs::is_directory(path))) {
                findings_.missing.push_back(declared);
            } else {
                name.empty() ? add_contents(path, "", 0) : add(path, name, 0);
            }
        }
        return std::move(findings_);
    }

private:
    bool is_inside(const fs::path& path) const {
        return std::ranges::mismatch(root_, path).in1 == root_.end();
    }

    // A node that is not root owns the job's files, but is bound by their modes.
    static void unlock(const fs::path& path, mode_t bits) {
        if (geteuid() != 0) fs::permissions(path, static_cast<fs::perms>(bits), fs::perm_options::add);
    }

    void add_contents(const fs::path& folder, const std::string& prefix, std::size_t depth) {
        if (depth > max_depth) {
            throw Error{fmt::format("the job's folders are nested more than {} deep", max_depth),
                        "name what to return in transfer_output_files", "too_large"};
        }
        for (const auto& entry : fs::directory_iterator(folder)) {
            const std::string name = entry.path().filename();
            if (setup_.outputs.declared || name != never_returned) add(entry.path(), prefix + name, depth);
        }
    }

    void add(const fs::path& found, const std::string& name, std::size_t depth) {
        // A link counts as the file that it names, if that is the job's. One to a folder could loop.
        std::error_code broken;
        const bool is_link = fs::is_symlink(found);
        const fs::path path = is_link ? fs::canonical(found, broken) : found;
        struct stat status {};
        const bool reachable = !broken && is_inside(path) && lstat(path.c_str(), &status) == 0;
        const store::File* input = setup_.outputs.declared ? nullptr : setup_.inputs.find(name);
        const std::string returned = fmt::format("{}/{}", store::result_folder, name);

        if (reachable && S_ISDIR(status.st_mode) && !is_link) {
            if (input == nullptr) result_.add_folder(returned, status.st_mode);
            unlock(path, S_IRUSR | S_IXUSR);
            add_contents(path, name + '/', depth + 1);
        } else if (!reachable || !S_ISREG(status.st_mode)) {
            findings_.skipped.push_back(name);
        } else if (input != nullptr ? changed(*input, status) : !seems_an_input(status)) {
            unlock(path, S_IRUSR);
            check_room(name, status);
            add_file(result_, path, returned, status.st_mode);
        }
    }

    bool changed(const store::File& input, const struct stat& status) const {
        const timespec stamp = stamp_of(setup_, input);
        const bool untouched = status.st_mtim.tv_sec == stamp.tv_sec &&
                               status.st_mtim.tv_nsec == stamp.tv_nsec &&
                               static_cast<std::uint64_t>(status.st_size) == input.size();
        return !untouched && !is_mounted(input);
    }

    // Returning one would put the snapshot over the user's file. A mounted one leaves an empty, read-only
    // file.
    bool seems_an_input(const struct stat& status) const {
        if (!setup_.inputs_unknown || setup_.outputs.declared) return false;
        return status.st_mtim.tv_sec == setup_.stamp.count() ||
               (status.st_size == 0 && (status.st_mode & 0222U) == 0);
    }

    // A sparse file would otherwise fill one machine's disk after another.
    void check_room(const std::string& name, const struct stat& status) const {
        const auto size = static_cast<std::uint64_t>(status.st_size);
        if (size < gib || size < fs::space(root_).available) return;
        const bool sparse = status.st_blocks * S_BLKSIZE < status.st_size / 2;
        throw Error{fmt::format("the output {} is {}, more than the machine has room to keep",
                                printable(name), format_size(size)),
                    "write less, or ask for twice its size with request_disk",
                    sparse ? "too_large" : "system"};
    }

    const Setup& setup_;
    fs::path root_;
    store::ManifestWriter& result_;
    Findings findings_;
};

}  // namespace

void place_inputs(const Setup& setup, const store::DiskBlobFiles& blobs, const std::string& job_folder,
                  uid_t uid, gid_t gid) {
    for (const store::File& input : setup.inputs.files) {
        if (is_mounted(input)) continue;
        const std::array times{stamp_of(setup, input), stamp_of(setup, input)};
        const std::string path = job_folder + '/' + input.path;
        if (input.folder && mkdir(path.c_str(), 0700) != 0) throw os_error("make " + path);
        const Fd file = open_file(path, input.folder ? O_RDONLY | O_DIRECTORY : O_WRONLY | O_CREAT | O_EXCL);
        if (input.blob)
            copy_blob(blobs.path(*setup.blobs.at(input.blob->id())), file, input.size(), input.path);
        write_all(file, input.data, path);
        const mode_t mode = (input.mode & 0777U) | (input.folder ? S_IRWXU : S_IRUSR);
        if (fchown(file.get(), uid, gid) != 0 || fchmod(file.get(), mode) != 0 ||
            futimens(file.get(), times.data()) != 0) {
            throw os_error("hand over " + path);
        }
    }
}

Findings collect_logs(const launcher::AttemptPaths& paths, store::ManifestWriter& result) {
    const auto add_end = [&](const std::string& path, std::string_view name) {
        const std::uint64_t size = fs::file_size(path);
        add_file(result, path, std::string(name), 0666, size - std::min(size, max_stopped_log_bytes));
    };
    add_end(paths.stdout_file, store::result_stdout);
    add_end(paths.stderr_file, store::result_stderr);
    return {.end_of_errors = end_of(paths.stderr_file, end_of_errors_bytes)};
}

void trim_folder(const launcher::AttemptPaths& paths) {
    launcher::remove_folder(paths.home);
    // So that what a crash leaves of the job's folder cannot pass for a result.
    std::error_code gone;
    fs::rename(paths.job, paths.home, gone);
    for (const std::string* folder : {&paths.job, &paths.home, &paths.tmp}) launcher::remove_folder(*folder);

    const fs::space_info disk = fs::space(paths.stdout_file);
    const std::uint64_t copy = fs::file_size(paths.stdout_file) + fs::file_size(paths.stderr_file);
    if (disk.available >= copy + store::disk_reserve(disk.capacity)) return;
    cut_log(paths.stdout_file);
    cut_log(paths.stderr_file);
}

Findings collect_outputs(const Setup& setup, const launcher::AttemptPaths& paths,
                         store::ManifestWriter& result) {
    try {
        return Collector(setup, paths, result).collect();
    } catch (const fs::filesystem_error& error) {
        if (error.code() != std::errc::filename_too_long) throw;
        throw Error{"the job made a file whose path is too long to return",
                    "name what to return in transfer_output_files"};
    }
}

}  // namespace grid::node
