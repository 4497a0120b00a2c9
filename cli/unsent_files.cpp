#include "cli/unsent_files.hpp"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/error.hpp"
#include "job/paths.hpp"
#include "job/program.hpp"

namespace grid::cli {
namespace {

using job::is_within;

// The first jobs, and as many again spread over the rest.
constexpr job::Proc sampled_jobs = 100;
constexpr std::size_t max_names = 5000, max_warnings = 3;

constexpr std::array system_folders{"/bin", "/boot", "/cvmfs", "/dev", "/etc",  "/lib",  "/lib32", "/lib64",
                                    "/nix", "/opt",  "/proc",  "/run", "/sbin", "/snap", "/sys",   "/usr"};
constexpr std::array shells{"sh", "bash", "dash", "zsh"};

// Other machines are likely to have it at the same place.
bool is_everywhere(const std::string& path) {
    constexpr std::int64_t lustre = 0x0bd00bd0, gpfs = 0x47504653, beegfs = 0x19830326;
    constexpr auto shared =
        std::to_array<std::int64_t>({NFS_SUPER_MAGIC, CIFS_SUPER_MAGIC, SMB2_SUPER_MAGIC, CEPH_SUPER_MAGIC,
                                     AFS_FS_MAGIC, lustre, gpfs, beegfs});
    if (std::ranges::any_of(system_folders, [&](const char* folder) { return is_within(path, folder); }))
        return true;
    struct statfs found {};
    return statfs(path.c_str(), &found) == 0 && std::ranges::count(shared, found.f_type) > 0;
}

// What follows it is written, so a file of that name is only what an earlier run left.
bool leads_to_output(std::string_view word) {
    if (word.ends_with('>') || word == "-o" || word == "tee" || word == "touch" || word == "mkdir")
        return true;
    const std::string name = lower(word.substr(std::min(word.find_first_not_of('-'), word.size())));
    return word.starts_with('-') &&
           (name.starts_with("out") || name.starts_with("save") || name.starts_with("log"));
}

// A shell's script is taken apart roughly: a wrong guess costs a warning at worst.
std::vector<std::string> words_of(const std::vector<std::string>& arguments, bool for_shell) {
    std::vector<std::string> words;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
        const bool is_script =
            for_shell && i > 0 && arguments[i - 1].starts_with('-') && arguments[i - 1].ends_with('c');
        if (!is_script) {
            words.push_back(arguments[i]);
            continue;
        }
        std::string spaced;
        for (const char c : arguments[i]) spaced += c == '>' ? std::string(" > ") : std::string(1, c);
        for (std::string& word : split_list(spaced, " \t\n;|&<()'\"`")) words.push_back(std::move(word));
    }
    return words;
}

std::vector<std::string> names_read(const std::vector<std::string>& words) {
    std::vector<std::string> names;
    std::set<std::string> written;
    for (std::size_t i = 0; i < words.size(); ++i) {
        const auto equals = words[i].find('=');
        if (i > 0 && leads_to_output(words[i - 1])) {
            written.insert(words[i]);
        } else if (equals != std::string::npos) {
            if (!leads_to_output(words[i].substr(0, equals))) names.push_back(words[i].substr(equals + 1));
        } else if (!written.contains(words[i])) {
            names.push_back(words[i]);
        }
    }
    return names;
}

bool exists(const std::string& path) {
    struct stat found {};
    return stat(path.c_str(), &found) == 0;
}

class Search {
public:
    explicit Search(bool from_file) : from_file_(from_file) {}

    void add(const classad::Ad& ad) {
        const classad::Value folder = classad::evaluate_attribute("Iwd", ad);
        if (folder.get<std::string>() == nullptr) return;
        const Job job{*folder.get<std::string>(), job::inputs_of(ad), job::outputs_of(ad)};
        if (!job.inputs.working_folder.empty()) return;
        const bool for_shell = std::ranges::count(shells, job::base_name(job.inputs.program)) > 0;
        for (const std::string& name : names_read(words_of(job::arguments_of(ad), for_shell))) {
            if (is_full() || name.empty() || said_.contains(name)) continue;
            ++names_;
            std::string warning = check(name, job);
            if (warning.empty()) continue;
            said_.insert(name);
            if (warnings_.size() < max_warnings) warnings_.push_back(std::move(warning));
        }
    }

    bool is_full() const { return names_ >= max_names; }

    std::vector<std::string> finish() {
        if (said_.size() > max_warnings)
            warnings_.emplace_back("more arguments name files that the jobs will not find");
        return std::move(warnings_);
    }

private:
    struct Job {
        std::string folder;
        job::Inputs inputs;
        job::Outputs outputs;
    };

    static bool arrives(const std::string& name, const Job& job) {
        return std::ranges::any_of(job.inputs.files, [&](const job::Input& input) {
            if (input.name.empty()) return exists(input.source + '/' + name);
            return is_within(name, input.name) || is_within(input.name, name);
        });
    }

    static bool is_output(const std::string& name, const std::string& path, const Job& job) {
        const job::Outputs& outputs = job.outputs;
        for (const std::string* place : {&outputs.stdout_path, &outputs.stderr_path, &outputs.user_log}) {
            if (is_within(*place, path)) return true;
        }
        return outputs.declared && std::ranges::any_of(*outputs.declared, [&](const std::string& declared) {
                   const std::string normal = job::normal_path(declared);
                   return is_within(name, normal) || is_within(normal, name);
               });
    }

    // Empty if it is not sent.
    static std::string name_in_job(const std::string& path, const Job& job) {
        for (const job::Input& input : job.inputs.files) {
            if (is_within(path, input.source))
                return job::normal_path("./" + input.name + path.substr(input.source.size()));
        }
        return "";
    }

    std::string check(const std::string& typed, const Job& job) const {
        const std::string name = job::normal_path(typed), path = job::resolve_path(job.folder, typed);
        const bool absolute = typed.starts_with('/');
        struct stat found {};
        if (is_within(job.folder + '/', path == "/" ? "" : path) || stat(path.c_str(), &found) != 0)
            return "";
        // A folder elsewhere is more often a place to write than an input.
        const bool is_folder = S_ISDIR(found.st_mode) && is_within(path, job.folder);
        if (!S_ISREG(found.st_mode) && !is_folder) return "";
        if (absolute ? is_everywhere(path) : arrives(name, job)) return "";
        if (is_output(name, path, job)) return "";
        if (const std::string there = name_in_job(path, job); !there.empty()) {
            return fmt::format("the argument {} is sent, but is called {} in the job's folder; use that name",
                               typed, there);
        }
        const std::string base(job::base_name(path));
        const bool keeps_name = from_file_ ? name == base : job::stays_inside(name);
        return fmt::format("the argument {} is a {} here, but is not sent with the job; add {}{}", typed,
                           is_folder ? "folder" : "file",
                           from_file_ ? "it to transfer_input_files" : "--input " + name,
                           keeps_name ? "" : fmt::format(", and call it {} in the arguments", base));
    }

    bool from_file_;
    std::size_t names_ = 0;
    std::set<std::string> said_;
    std::vector<std::string> warnings_;
};

}  // namespace

std::vector<std::string> unsent_files(job::BatchReader& jobs, job::BatchId id, bool from_file) {
    const job::Proc count = jobs.batch().columns.empty() ? 1 : jobs.batch().count;
    const job::Proc stride = count / sampled_jobs + 1;
    Search search(from_file);
    for (job::Proc proc = 0; proc < count && !search.is_full(); proc += proc < sampled_jobs ? 1 : stride) {
        try {
            search.add(jobs.ad(id, proc));
        } catch (const Error&) {
            // The other checks refuse such a job, and say why.
        }
    }
    return search.finish();
}

}  // namespace grid::cli
