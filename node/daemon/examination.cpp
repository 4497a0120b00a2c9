#include "node/daemon/examination.hpp"

#include <unistd.h>

#include <sys/stat.h>
#include <filesystem>

#include "node/api/folder.hpp"
#include "node/daemon/machine.hpp"
#include "node/daemon/settings_file.hpp"
#include "node/gpus/survey.hpp"
#include "node/health/site_checks.hpp"
#include "node/images/workshop.hpp"
#include "node/launcher/client.hpp"
#include "node/launcher/mover.hpp"
#include "store/pool/pool.hpp"

namespace grid::node {
namespace {

namespace fs = std::filesystem;
using Diagnoses = std::vector<Diagnosis>;

// The folder itself, or else the nearest above it that exists.
fs::path existing(fs::path folder) {
    for (std::error_code unreadable; !fs::exists(folder, unreadable) && folder.has_relative_path();)
        folder = folder.parent_path();
    return folder;
}

void examine_sandboxes(const std::string& folder, Diagnoses& found) {
    // The node's own disk, if possible.
    const std::string scratch = fmt::format(
        "{}/doctor-{}", access(folder.c_str(), W_OK) == 0 ? folder : "/var/tmp", to_hex(random_bytes(8)));
    const bool root = geteuid() == 0;
    const uid_t uid = root ? store::first_job_uid : geteuid();
    const gid_t gid = root ? store::first_job_uid : getegid();
    if (const auto problem = launcher::probe(scratch, uid, gid))
        return found.push_back({"sandboxes", "failed", problem->message, problem->cure});
    found.push_back(
        {"sandboxes", "ok",
         root ? "jobs run under uids of their own" : "without root, jobs run as " + account_name(uid)});

    const std::string unmovable = launcher::rehearse_move(scratch, uid);
    found.push_back(
        unmovable.empty()
            ? Diagnosis{"CRIU", "ok", "processes can be saved and restored"}
            : Diagnosis{"CRIU", "limited", unmovable,
                        "jobs with checkpoint = process restart instead; the others need no CRIU"});

    const std::string install = "install them: apt install skopeo umoci";
    if (find_tool("umoci").empty()) {
        found.push_back(
            {"images", "limited", "there is no umoci, so jobs with an image run elsewhere", install});
    } else if (const auto problem = launcher::probe(scratch, uid, gid, true)) {
        found.push_back({"images", "failed", problem->message, problem->cure});
    } else if (find_tool("skopeo").empty()) {
        found.push_back({"images", "limited",
                         "there is no skopeo, so jobs with an image cannot be submitted here", install});
    } else {
        found.push_back({"images", "ok", "can be pulled, unpacked and run"});
    }
}

void examine_gpus(Diagnoses& found) {
    const GpuSurvey survey = survey_gpus(0, {});
    const bool has_driver = access("/dev/nvidiactl", F_OK) == 0;
    if (survey.cards.empty() && !has_driver && survey.driver_version.empty())
        return found.push_back(
            {"GPUs", "ok", "none" + (survey.trouble.empty() ? "" : ": " + survey.trouble)});
    if (!survey.trouble.empty())
        found.push_back(
            {"GPUs", "failed", survey.trouble, "see whether nvidia-smi works; a new driver needs a reboot"});
    for (const CardReading& reading : survey.cards) {
        const Card& card = reading.card;
        found.push_back(
            {short_id(card.uuid), "ok",
             fmt::format("{}, {}, capability {}{}", card.name, format_size(card.memory_mb * mib),
                         card.capability, card.holder.empty() ? "" : "; in use by " + card.holder)});
    }
    if (has_driver && access("/dev/nvidia-uvm", F_OK) != 0)
        found.push_back({"GPUs", "failed", "CUDA needs /dev/nvidia-uvm, and a job cannot make it",
                         "run `nvidia-modprobe -u -c 0` now and at boot"});
}

void examine_disk(const std::string& folder, Diagnoses& found) {
    const fs::space_info disk = fs::space(existing(folder));
    const std::uint64_t needed = store::disk_reserve(disk.capacity);
    const std::string detail = fmt::format("{} free for {}", format_size(disk.available), folder);
    found.push_back(
        disk.available >= needed
            ? Diagnosis{"disk", "ok", detail}
            : Diagnosis{"disk", "failed", detail, fmt::format("leave {} free there", format_size(needed))});
}

Diagnosis examine_scripts(const char* setting, const std::string& pattern) {
    const std::vector<std::string> scripts = find_scripts(setting, pattern);
    if (scripts.empty())
        return {setting, "limited", "nothing matches " + pattern, "add a script, or correct the setting"};
    for (const std::string& script : scripts) {
        for (fs::path path = fs::canonical(script); path.has_relative_path(); path = path.parent_path()) {
            struct stat status {};
            stat(path.c_str(), &status);
            const mode_t open_to = status.st_mode & (status.st_gid == 0 ? S_IWOTH : S_IWOTH | S_IWGRP);
            if ((status.st_uid != 0 && status.st_uid != geteuid()) ||
                (open_to != 0 && (status.st_mode & S_ISVTX) == 0))
                return {setting, "limited",
                        fmt::format("other users can replace {}, through {}", script, path.string()),
                        "keep it where only root may write"};
        }
    }
    return {setting, "ok", pattern};
}

void examine_rules(const std::string& folder, Diagnoses& found) {
    const SiteRules rules = load_settings(folder + '/' + api::settings_file).site_rules(folder);
    const std::vector<Error> problems = check_site(rules);
    for (const Error& problem : problems)
        found.push_back({"settings", "failed", problem.message, problem.cure});
    for (const auto& [setting, path] : {std::pair{"prolog", rules.prolog},
                                        {"epilog", rules.epilog},
                                        {"health_check", rules.health_check}}) {
        if (!path.empty() && problems.empty()) found.push_back(examine_scripts(setting, path));
    }
}

}  // namespace

Diagnoses examine_machine(const std::string& folder, const std::vector<std::string>& shared_folders) {
    Diagnoses found;
    examine_sandboxes(folder, found);
    examine_gpus(found);
    examine_disk(folder, found);
    try {
        examine_rules(folder, found);
    } catch (const Error& error) {
        found.push_back({"settings", "failed", error.message, error.cure});
    }
    for (const std::string& shared : shared_folders) {
        std::error_code missing;
        found.push_back(fs::is_directory(shared, missing)
                            ? Diagnosis{"shared folder", "ok", shared}
                            : Diagnosis{"shared folder", "limited",
                                        shared + " is missing, so jobs here do not have it", "mount it"});
    }
    return found;
}

}  // namespace grid::node
