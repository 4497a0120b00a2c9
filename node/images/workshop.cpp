#include "node/images/workshop.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "base/file.hpp"
#include "node/environment.hpp"
#include "node/launcher/client.hpp"
#include "store/pool/pool.hpp"

namespace grid::node {
namespace {

namespace fs = std::filesystem;

// The last that the pool would give to an owner.
constexpr std::uint32_t tools_uid = store::first_job_uid + store::job_uid_count - 1;
constexpr std::size_t max_output_bytes = 4 * mib, max_failure_bytes = 500;
constexpr std::array passed_variables{"HTTP_PROXY",  "HTTPS_PROXY", "NO_PROXY",      "http_proxy",
                                      "https_proxy", "no_proxy",    "SSL_CERT_FILE", "SSL_CERT_DIR"};

std::string last_line_of(const std::string& path) {
    const std::uint64_t size = fs::file_size(path), count = std::min<std::uint64_t>(size, 8 * kib);
    const std::vector<std::string> lines =
        split_list(read_at(open_file(path, O_RDONLY), size - count, count, path), "\n");
    if (lines.empty()) return "it failed and said nothing";
    std::string line = lines.back();
    // skopeo's is a log record.
    if (const auto message = line.find(" msg=\""); message != std::string::npos && line.ends_with('"')) {
        line = line.substr(message + 6, line.size() - message - 7);
        std::erase(line, '\\');
    }
    return printable(line.substr(line.size() - std::min(line.size(), max_failure_bytes)));
}

}  // namespace

std::string find_tool(const std::string& name) {
    for (const std::string& folder : split_list(launcher::inside::default_path, ":")) {
        if (std::string path = fs::path(folder) / name; access(path.c_str(), X_OK) == 0) return path;
    }
    return "";
}

Workshop::Workshop(const std::string& parent, const std::string& node_folder,
                   const store::DiskBlobFiles& blobs)
    : folder_(parent + '/' + to_hex(random_bytes(8))),
      blobs_(blobs),
      launch_{.folder = folder_ + "/attempt",
              .uid = geteuid() == 0 ? tools_uid : geteuid(),
              .gid = geteuid() == 0 ? tools_uid : getegid(),
              .user_name = "grid",
              .hidden = {node_folder}},
      paths_(launch_.folder) {
    fs::create_directories(folder_);
    launcher::prepare_folder(launch_.folder, launch_.uid, launch_.gid);
    for (const char* name : passed_variables) {
        if (const char* value = std::getenv(name)) launch_.environment[name] = value;
    }
}

Workshop::~Workshop() {
    try {
        launcher::remove_folder(folder_);
    } catch (const Error&) {
        return;  // the next start of the node tries again
    }
}

void Workshop::make_folders(const std::string& path) {
    fs::path folder = paths_.job;
    for (const fs::path& part : fs::path(path)) {
        folder /= part;
        if (fs::create_directory(folder) && chown(folder.c_str(), launch_.uid, launch_.gid) != 0)
            throw os_error("hand over " + folder.string());
    }
}

void Workshop::write(const std::string& path, std::string_view content) {
    make_folders(fs::path(path).parent_path());
    const Fd file = open_file(paths_.job + '/' + path, O_WRONLY | O_CREAT | O_EXCL);
    write_all(file, content, path);
    if (fchown(file.get(), launch_.uid, launch_.gid) != 0) throw os_error("hand over " + path);
}

void Workshop::place(const ImageFiles& files) {
    for (const store::File& file : files.manifest.files) {
        file.folder ? make_folders(file.path) : write(file.path, file.data);
        if (file.blob) launch_.mounts.push_back({blobs_.path(*files.blobs.at(file.blob->id())), file.path});
    }
}

Workshop::Result Workshop::run(std::vector<std::string> argv, Millis time_limit, Millis stall_limit) {
    const std::string tool = argv.front();
    launch_.program = find_tool(tool);
    if (launch_.program.empty())
        throw Error{fmt::format("this machine has no {}, which images need", tool),
                    "install it: apt install skopeo umoci", "system"};
    launch_.name = to_hex(random_bytes(8));
    launch_.argv = std::move(argv);
    const fs::space_info disk = fs::space(folder_);
    const std::uint64_t room =
        disk.available - std::min(disk.available, 2 * store::disk_reserve(disk.capacity));
    launch_.limits = {.disk_bytes = launcher::folder_bytes(launch_.folder) + room, .time = time_limit};
    for (const std::string& log : {paths_.stdout_file, paths_.stderr_file}) fs::resize_file(log, 0);

    const auto has_stalled = [&, bytes = std::uint64_t{0}, grown_at = steady_now()]() mutable {
        if (stall_limit == Millis::max()) return false;
        if (const std::uint64_t now = launcher::folder_bytes(launch_.folder);
            std::exchange(bytes, now) != now)
            grown_at = steady_now();
        return steady_now() - grown_at > stall_limit;
    };
    const launcher::Exit exit = launcher::run_alone(folder_, launch_, has_stalled);
    if (exit.killed) return {.failure = "nothing came for " + format_duration(stall_limit)};
    if (exit.disk_full || exit.exceeded == launcher::Limit::disk) {
        throw Error{fmt::format("the image needs more than the {} that this machine's disk has free",
                                format_size(room)),
                    "free some space there, or use a smaller image", unfit_here};
    }
    if (!exit.failure.empty())
        throw Error{fmt::format("cannot run {}: {}", tool, exit.failure), "type `grid doctor`", "system"};
    if (exit.exceeded == launcher::Limit::time)
        return {.failure = "it had not finished after " + format_duration(time_limit)};
    if (exit.code != 0 || exit.signal != 0) return {.failure = last_line_of(paths_.stderr_file)};
    return {read_file(paths_.stdout_file, max_output_bytes)};
}

// No process of the sandbox is left to change it afterwards.
std::string Workshop::made(const std::string& path) const {
    const fs::path plain = fs::canonical(paths_.job) / path;
    std::error_code missing;
    if (fs::canonical(plain, missing) == plain && (fs::is_regular_file(plain) || fs::is_directory(plain)))
        return plain;
    throw Error{"the image lacks " + path, "build it again"};
}

}  // namespace grid::node
