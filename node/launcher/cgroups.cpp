#include "node/launcher/cgroups.hpp"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <map>

#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/text.hpp"

namespace grid::launcher {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view own_prefix = "grid-jobs-";
constexpr const char* leaf_name = "grid-node";
constexpr const char* delegation_cure = "run the node in a systemd unit with Delegate=yes";
constexpr std::size_t max_table_bytes = 16 * mib;
constexpr int tries = 5;

// Making cgroups would double the cost of a short job, so they are used again. What stays charged to one,
// mostly page cache, must be small beside the next job's limit.
constexpr std::uint64_t most_left_behind = 8 * mib;
constexpr std::uint64_t least_limit_for_a_spare = 8 * most_left_behind;
constexpr std::size_t max_spares = 256;
constexpr Millis spare_kept_for = 1min;

std::string get(const std::string& folder, const char* file) {
    return read_file(folder + '/' + file, max_table_bytes);
}

void put(const std::string& folder, const char* file, const std::string& value) {
    const std::string path = folder + '/' + file;
    write_all(open_file(path, O_WRONLY), value, path);
}

bool has(const std::string& folder, const char* file) {
    return access((folder + '/' + file).c_str(), F_OK) == 0;
}

bool lists(std::string_view words, const char* word) {
    return std::ranges::count(split_list(words, " ,\n"), word) > 0;
}

std::vector<fs::path> children_of(const std::string& folder) {
    std::vector<fs::path> children;
    std::error_code error;
    for (fs::directory_iterator entry(folder, error); !error && entry != fs::end(entry);
         entry.increment(error)) {
        if (std::error_code gone; entry->is_directory(gone)) children.push_back(entry->path());
    }
    return children;
}

// False while a process is in it, or below it.
bool remove_tree(const std::string& folder) {
    if (rmdir(folder.c_str()) == 0 || errno != EBUSY) return true;
    for (const fs::path& child : children_of(folder)) remove_tree(child);
    return rmdir(folder.c_str()) == 0;
}

// Empty if another has the lock.
Fd lock(const std::string& folder) {
    Fd opened{open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
    return opened && flock(opened.get(), LOCK_EX | LOCK_NB) == 0 ? std::move(opened) : Fd{};
}

// This process's cgroup in each hierarchy that is mounted: by controller, and under "" for v2.
std::map<std::string, std::string> find_own_cgroups() {
    const auto mounts = split_list(get("/proc/self", "mountinfo"), "\n");
    std::map<std::string, std::string> folders;
    for (const std::string& line : split_list(get("/proc/self", "cgroup"), "\n")) {
        const std::size_t first = line.find(':') + 1, second = line.find(':', first);
        const fs::path own = line.substr(second + 1);
        auto controllers = split_list(line.substr(first, second - first));
        for (const std::string& mount : mounts) {
            // ID PARENT DEVICE ROOT PLACE ... - TYPE SOURCE OPTIONS
            const auto words = split_list(mount, " ");
            const bool matches = controllers.empty() ? mount.find(" - cgroup2 ") != std::string::npos
                                                     : mount.find(" - cgroup ") != std::string::npos &&
                                                           lists(words.back(), controllers.front().c_str());
            const fs::path below = matches ? own.lexically_relative(words.at(3)) : "..";
            if (below.empty() || *below.begin() == "..") continue;
            const std::string folder = below == "." ? words.at(4) : words.at(4) + '/' + below.string();
            if (!has(folder, "cgroup.procs")) continue;  // covered by another mount
            if (controllers.empty()) folders[""] = folder;
            for (const std::string& controller : controllers) folders[controller] = folder;
        }
    }
    return folders;
}

// systemd marks what it delegates. Before release 251 only root can see that, but a user gets the folder.
bool is_delegated(const fs::path& folder) {
    for (const char* mark : {"trusted.delegate", "user.delegate"}) {
        char value = 0;
        if (getxattr(folder.c_str(), mark, &value, 1) == 1 && value == '1') return true;
    }
    const auto is_mine = [](const fs::path& path) {
        struct stat status {};
        return stat(path.c_str(), &status) == 0 && status.st_uid == geteuid();
    };
    return geteuid() != 0 && is_mine(folder) && !is_mine(folder.parent_path());
}

// The CPU's controller is not delegated to users everywhere.
void hand_controllers_down(const std::string& folder) {
    const bool has_cpu = lists(get(folder, "cgroup.controllers"), "cpu");
    put(folder, "cgroup.subtree_control", has_cpu ? "+memory +pids +cpu" : "+memory +pids");
}

// Only a cgroup without processes may hand controllers down.
std::string claim_delegated(const fs::path& own) {
    std::string folder = own.filename() == leaf_name ? own.parent_path() : own;
    if (!is_delegated(folder))
        throw Error{fmt::format("the cgroup {} is not delegated to this node", folder), delegation_cure};
    for (const char* controller : {"memory", "pids"}) {
        if (lists(get(folder, "cgroup.controllers"), controller)) continue;
        throw Error{fmt::format("the cgroup {} lacks the {} controller", folder, controller),
                    delegation_cure};
    }
    const std::string leaf = folder + '/' + leaf_name;
    if (mkdir(leaf.c_str(), 0755) != 0 && errno != EEXIST) throw os_error("make " + leaf, delegation_cure);
    for (int tried = 1;; ++tried) {
        try {
            for (const std::string& pid : split_list(get(folder, "cgroup.procs"), "\n"))
                put(leaf, "cgroup.procs", pid);
            hand_controllers_down(folder);
            return folder;
        } catch (const Error&) {
            if (tried == tries) throw;  // otherwise one has just ended, or begun
        }
    }
}

CgroupPath find_base(const std::string& given) {
    if (!given.empty() && has(given, "cgroup.controllers"))
        put(claim_delegated(given) + '/' + leaf_name, "cgroup.procs", "0");
    const auto own = find_own_cgroups();
    const auto of = [&](const std::string& controller) {
        if (own.contains(controller)) return own.at(controller);
        throw Error{fmt::format("no {} cgroup is mounted", controller.empty() ? "memory" : controller),
                    "mount the cgroup filesystem"};
    };
    if (own.contains("memory")) return {false, of("memory"), of("pids"), of("cpu"), of("cpuacct")};
    const std::string folder = claim_delegated(of(""));
    return {true, folder, folder, folder, folder};
}

void make_folders(const CgroupPath& path) {
    for (const std::string& folder : path.folders()) {
        if (mkdir(folder.c_str(), 0755) != 0)
            throw os_error("make a cgroup in " + fs::path(folder).parent_path().string(),
                           path.v2 ? delegation_cure : "run the node as root");
    }
}

Fd make_alarm(const std::string& folder) {
    Fd alarm{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    const Fd control = open_file(folder + "/memory.oom_control", O_RDONLY);
    put(folder, "cgroup.event_control", fmt::format("{} {}", alarm.get(), control.get()));
    return alarm;
}

void limit_memory(const Cgroup& cgroup, std::uint64_t bytes) {
    const std::string& folder = cgroup.path.memory;
    if (cgroup.path.v2) {
        if (cgroup.counts_swap) put(folder, "memory.swap.max", bytes == 0 ? "max" : "0");
        return put(folder, "memory.max", bytes == 0 ? "max" : std::to_string(bytes));
    }
    // The limit with swap may never be the lesser of the two.
    const std::string value = bytes == 0 ? "-1" : std::to_string(bytes);
    const bool rises = bytes == 0 || (cgroup.limits.memory_bytes != 0 && bytes > cgroup.limits.memory_bytes);
    if (cgroup.counts_swap && rises) put(folder, "memory.memsw.limit_in_bytes", value);
    put(folder, "memory.limit_in_bytes", value);
    if (cgroup.counts_swap && !rises) put(folder, "memory.memsw.limit_in_bytes", value);
}

void weigh(const CgroupPath& path, std::uint64_t cpus) {
    cpus = std::max<std::uint64_t>(cpus, 1);
    if (path.v2)
        return put(path.cpu, "cpu.weight", std::to_string(std::min<std::uint64_t>(100 * cpus, 10'000)));
    put(path.cpu, "cpu.shares", std::to_string(std::min<std::uint64_t>(1024 * cpus, 262'144)));
}

bool can_use_spare(const Limits& limits) {
    return limits.memory_bytes == 0 || limits.memory_bytes >= least_limit_for_a_spare;
}

// A job's meter takes the count of kills to begin at 0.
bool is_as_new(const CgroupPath& path) {
    const std::string events = get(path.memory, path.v2 ? "memory.events" : "memory.oom_control");
    const std::string charged = get(path.memory, path.v2 ? "memory.current" : "memory.usage_in_bytes");
    return number_after("oom ", events) + number_after("oom_kill ", events) == 0 &&
           number_after("", charged) <= most_left_behind;
}

}  // namespace

std::uint64_t number_after(std::string_view key, std::string_view text) {
    std::size_t at = text.find(key);
    while (at != std::string_view::npos && at != 0 && text[at - 1] != '\n') at = text.find(key, at + 1);
    if (at == std::string_view::npos) return 0;
    text = trim(text.substr(at + key.size()));
    std::uint64_t number = 0;
    std::from_chars(text.data(), text.data() + text.size(), number);
    return number;
}

CgroupPath CgroupPath::operator/(const std::string& name) const {
    return {v2, memory + '/' + name, pids + '/' + name, cpu + '/' + name, cpuacct + '/' + name};
}

// Moving only the calling thread spares v1 a wait for every processor.
void Cgroup::join() const {
    for (const std::string& folder : path.folders()) put(folder, path.v2 ? "cgroup.procs" : "tasks", "0");
}

Cgroups::Cgroups(const std::string& given) : base_(find_base(given)) {
    sweep();
    try {
        make_own_folder();
        if (own_.v2) hand_controllers_down(own_.memory);
        weighs_ = !own_.v2 || lists(get(own_.cpu, "cgroup.controllers"), "cpu");
        spares_.push_back({make()});
    } catch (const Error&) {
        discard(own_);
        throw;
    }
}

Cgroups::~Cgroups() {
    discard(own_);
    sweep();
}

// Another launcher's sweep may take a folder before it is locked.
void Cgroups::make_own_folder() {
    for (int tried = 0; tried < tries; ++tried) {
        own_ = base_ / (std::string(own_prefix) + to_hex(random_bytes(8)));
        make_folders(own_);
        locks_.clear();
        const auto is_kept = [&](const std::string& folder) {
            return locks_.emplace_back(lock(folder)) && has(folder, "cgroup.procs");
        };
        if (std::ranges::all_of(own_.folders(), is_kept)) return;
        discard(own_);
    }
    throw Error{"cannot lock a cgroup in " + base_.memory, "restart the node"};
}

Cgroup Cgroups::make() {
    Cgroup cgroup{.path = own_ / std::to_string(++made_)};
    const std::string& memory = cgroup.path.memory;
    try {
        make_folders(cgroup.path);
        cgroup.counts_swap = has(memory, own_.v2 ? "memory.swap.max" : "memory.memsw.limit_in_bytes");
        if (own_.v2) return cgroup;
        if (!cgroup.counts_swap) put(memory, "memory.swappiness", "0");
        cgroup.outer_alarm = make_alarm(own_.memory);
        cgroup.alarm = make_alarm(memory);
        return cgroup;
    } catch (const Error&) {
        discard(cgroup.path);
        throw;
    }
}

Cgroup Cgroups::lend(const Limits& limits) {
    const bool has_spare = !spares_.empty() && can_use_spare(limits);
    Cgroup cgroup = has_spare ? std::move(spares_.back().cgroup) : make();
    if (has_spare) spares_.pop_back();
    try {
        if (limits.memory_bytes != cgroup.limits.memory_bytes) limit_memory(cgroup, limits.memory_bytes);
        // One more, for the init.
        if (limits.processes != cgroup.limits.processes)
            put(cgroup.path.pids, "pids.max",
                limits.processes == 0 ? "max" : std::to_string(limits.processes + 1));
        if (weighs_ && limits.cpus != cgroup.limits.cpus) weigh(cgroup.path, limits.cpus);
    } catch (const Error&) {
        discard(cgroup.path);
        throw;
    }
    cgroup.limits = limits;
    return cgroup;
}

void Cgroups::take_back(Cgroup cgroup, Millis now) {
    try {
        // A job that could take no spare would add one each time.
        if (spares_.size() < max_spares && can_use_spare(cgroup.limits) && is_as_new(cgroup.path))
            return spares_.push_back({std::move(cgroup), now});
    } catch (const Error&) {
        // Someone has removed it.
    }
    discard(cgroup.path);
}

void Cgroups::discard(const CgroupPath& path) {
    for (const std::string& folder : path.folders()) {
        if (!remove_tree(folder)) busy_.push_back(folder);
    }
}

void Cgroups::tidy(Millis now) {
    std::erase_if(busy_, remove_tree);
    // One at a time, so that a freeze never waits long. The last stays for the next job.
    if (spares_.size() > 1 && now - spares_.front().since >= spare_kept_for) {
        discard(spares_.front().cgroup.path);
        spares_.pop_front();
    }
    if (!swept_) sweep();
}

// The jobs of a launcher that has just died may still be ending.
void Cgroups::sweep() {
    swept_ = true;
    for (const std::string& folder : base_.folders()) {
        for (const fs::path& child : children_of(folder)) {
            if (!child.filename().string().starts_with(own_prefix)) continue;
            if (const Fd abandoned = lock(child); abandoned && !remove_tree(child)) swept_ = false;
        }
    }
}

}  // namespace grid::launcher
