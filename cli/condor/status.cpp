// condor_status. A machine is one partitionable slot with what it has free, and a dynamic one for each job.
#include <ctime>
#include <numeric>
#include <span>
#include "cli/condor/jobs.hpp"
#include "cli/output.hpp"
#include "node/api/folder.hpp"

namespace grid::cli::condor {
namespace {

constexpr auto slot_states = std::to_array<std::string_view>(
    {"Owner", "Claimed", "Unclaimed", "Matched", "Preempting", "Drained", "Backfill", "BkIdle"});
constexpr double mb_per_gb = 1024;

struct MachineSlots {
    const api::NodeStatus* node;
    std::vector<classad::Ad> slots;  // the partitionable one first
};

classad::Ad slot_ad(const api::NodeStatus& node, job::PlainAd own) {
    own.insert({{"MyType", {"Machine"}},
                {"TargetType", {"Job"}},
                {"SlotID", {std::int64_t{1}}},
                {"LoadAvg", {0.0}},
                {"MyAddress", {'<' + node.address + '>'}}});
    own.insert(node.attributes.begin(), node.attributes.end());
    own["TotalCpus"] = {static_cast<double>(node.cpus)};
    return to_classad(own);
}

classad::Ad dynamic_slot(const api::NodeStatus& node, std::size_t number, const classad::Ad& job) {
    const job::Plain cpus{integer_of(job, "CpusProvisioned")}, memory{integer_of(job, "MemoryProvisioned")};
    const job::Plain gpus{std::int64_t{std::ssize(split_list(text_of(job, "AssignedGPUs")))}};
    return slot_ad(node, {{"Name", {fmt::format("slot1_{}@{}", number, node.name)}},
                          {"SlotType", {"Dynamic"}},
                          {"DynamicSlot", {true}},
                          {"State", {"Claimed"}},
                          {"Activity", {state_of(job) == JobStatus::frozen ? "Suspended" : "Busy"}},
                          {"Cpus", cpus},
                          {"TotalSlotCpus", cpus},
                          {"Memory", memory},
                          {"TotalSlotMemory", memory},
                          {"GPUs", gpus},
                          {"TotalSlotGPUs", gpus},
                          {"RemoteUser", {text_of(job, "User")}},
                          {"RemoteOwner", {text_of(job, "User")}},
                          {"JobId", {id_of(job).text()}},
                          {"EnteredCurrentActivity", {integer_of(job, "JobCurrentStartDate")}}});
}

MachineSlots slots_of(const api::NodeStatus& node, const std::vector<classad::Ad>& jobs) {
    MachineSlots machine{&node, {{}}};
    job::PlainAd own{{"Name", {"slot1@" + node.name}},
                     {"SlotType", {"Partitionable"}},
                     {"PartitionableSlot", {true}},
                     {"Activity", {"Idle"}},
                     {"State",
                      {node.state == "ready"   ? "Unclaimed"
                       : node.state == "owner" ? "Owner"
                                               : "Drained"}},
                     {"NumDynamicSlots", {std::int64_t{std::ssize(jobs)}}}};
    for (const classad::Ad& job : jobs)
        machine.slots.push_back(dynamic_slot(node, machine.slots.size(), job));
    for (const char* resource : {"Cpus", "Memory", "GPUs"}) {
        std::int64_t free = number_in(node.attributes, resource);
        for (const classad::Ad& slot : machine.slots) free -= integer_of(slot, resource);
        own[resource] = {std::max<std::int64_t>(free, 0)};
    }
    machine.slots.front() = slot_ad(node, std::move(own));
    return machine;
}

std::string platform_of(const classad::Ad& slot, bool compact) {
    const std::string processor = text_of(slot, "Arch");
    return compact ? (processor == "X86_64" ? "x64" : processor) + '/' + text_of(slot, "OpSysAndVer")
                   : processor + '/' + text_of(slot, "OpSys");
}

std::string slot_line(const classad::Ad& slot, std::size_t width) {
    const std::int64_t since = integer_of(slot, "EnteredCurrentActivity");
    return fmt::format("{:{}} {:10} {:6} {:9} {:8.8}  0.000 {:5} {:>11}\n", text_of(slot, "Name"), width,
                       text_of(slot, "OpSys"), text_of(slot, "Arch"), text_of(slot, "State"),
                       text_of(slot, "Activity"), integer_of(slot, "Memory"),
                       days_and_time(since == 0 ? 0 : std::max<std::int64_t>(0, std::time(nullptr) - since)));
}

std::string compact_line(const MachineSlots& machine, std::size_t width) {
    const classad::Ad& slot = machine.slots.front();
    const auto gigabytes = [](const classad::Ad& ad, const char* name) {
        return static_cast<double>(integer_of(ad, name)) / mb_per_gb;
    };
    double largest = 0;
    for (const classad::Ad& each : std::span(machine.slots).subspan(1))
        largest = std::max(largest, gigabytes(each, "Memory"));
    const bool is_busy = machine.slots.size() > 1;
    return fmt::format("{:{}} {:12} {:>4} {:5} {:4} {:8.2f} {:6} {:7.2f}     0.00 {:2}     0.00 {:>9}\n",
                       machine.node->name, width, platform_of(slot, true), machine.slots.size() - 1,
                       machine.node->cpus, integer_of(slot, "TotalGPUs"), gigabytes(slot, "TotalMemory"),
                       integer_of(slot, "Cpus"), gigabytes(slot, "Memory"),
                       !is_busy                        ? text_of(slot, "State").substr(0, 1) + 'i'
                       : integer_of(slot, "Cpus") == 0 ? "Cb"
                                                       : "**",
                       is_busy ? fmt::format("{:.2f}", largest) : "*");
}

std::string gpu_line(const api::NodeStatus& node, const classad::Ad& slot, std::size_t width) {
    const job::PlainAd card = node.gpus.empty() ? job::PlainAd{} : node.gpus.front().properties;
    const std::string user = text_of(slot, "RemoteUser"),
                      state =
                          text_of(slot, "State").substr(0, 1) + lower(text_of(slot, "Activity").substr(0, 1));
    return fmt::format("{:{}} {} {:20} {:4} {:>8.1f} GB {}\n", text_of(slot, "Name"), width, state,
                       user.empty() ? "_" : user, integer_of(slot, "GPUs"),
                       static_cast<double>(number_in(card, "GlobalMemoryMb")) / mb_per_gb,
                       printable(text_in(card, "DeviceName")));
}

// How many slots of each platform are in each state.
class Census {
public:
    void add(const classad::Ad& slot, bool compact) {
        const auto state = static_cast<std::size_t>(std::ranges::find(slot_states, text_of(slot, "State")) -
                                                    slot_states.begin());
        ++rows_[platform_of(slot, compact)].at(state);
        ++all_.at(state);
    }

    std::string table() const {
        std::string text =
            "\n               Total Owner Claimed Unclaimed Matched Preempting  Drain Backfill BkIdle\n\n";
        for (const auto& [platform, counts] : rows_) text += row(platform, counts);
        return text + '\n' + row("Total", all_);
    }

private:
    using Counts = std::array<int, slot_states.size()>;
    static std::string row(const std::string& title, const Counts& of) {
        return fmt::format("{:>14} {:5} {:5} {:7} {:9} {:7} {:10} {:6} {:8} {:6}\n", title,
                           std::accumulate(of.begin(), of.end(), 0), of[0], of[1], of[2], of[3], of[4], of[5],
                           of[6], of[7]);
    }

    std::map<std::string, Counts> rows_;
    Counts all_{};
};

class StatusListing {
public:
    explicit StatusListing(const Arguments& words) {
        Flags flags("condor_status", "[MACHINE | SLOT]...", words);
        flags.flag("comp|act", "a line for each machine", compact_);
        flags.flag("gpu|s", "the slots that have GPUs", gpus_);
        flags.flag("av|ailable", "the slots that are unclaimed", [this] { state_ = "Unclaimed"; });
        flags.flag("cl|aimed", "those that run jobs", [this] { state_ = "Claimed"; });
        flags.flag("t|otal", "only the totals", only_totals_);
        flags.flag("wi|de", "cut nothing, as by default", [] {});
        constraints_.add_flag(flags);
        printer_.add_flags(flags);
        flags.parse([this](const std::string& name) { names_.insert(name); });
    }

    void show() {
        api::Client client(api::node_folder());
        const api::Status::Reply pool = client.call(api::Status{});
        warn(pool.warning);
        std::map<std::string, std::vector<classad::Ad>> jobs;
        each_queued(client, {.all_users = true}, "running", [&](const classad::Ad& ad) {
            jobs[text_of(ad, "RemoteHost")].push_back(ad);
            return true;
        });
        for (const api::NodeStatus& node : pool.nodes)
            width_ = std::max(width_, node.name.size() + (compact_ ? 0 : sizeof "slot1_10"));
        if (!compact_) width_ = std::max<std::size_t>(width_, 18);
        for (const api::NodeStatus& node : pool.nodes) {
            if (node.cpus > 0 && node.state != "down" && node.state != "suspect")
                add(slots_of(node, jobs["slot1@" + node.name]));
        }
        printer_.finish();
        if (!lines_.empty())
            print(only_totals_ ? census_.table().substr(1) : heading() + lines_ + census_.table());
    }

private:
    bool accepts(const classad::Ad& slot) const {
        const bool is_named = names_.empty() || names_.contains(text_of(slot, "Machine")) ||
                              names_.contains(text_of(slot, "Name"));
        return is_named && (!gpus_ || integer_of(slot, "TotalSlotGPUs") > 0) &&
               (state_.empty() || text_of(slot, "State") == state_) && constraints_.accept(slot);
    }

    void add(const MachineSlots& machine) {
        for (const classad::Ad& slot : std::span(machine.slots).first(compact_ ? 1 : machine.slots.size())) {
            if (!accepts(slot)) continue;
            if (printer_.chosen()) {
                printer_.add(slot);
                continue;
            }
            lines_ += gpus_      ? gpu_line(*machine.node, slot, width_)
                      : compact_ ? compact_line(machine, width_)
                                 : slot_line(slot, width_);
            for (const classad::Ad& counted : compact_ ? std::span(machine.slots) : std::span(&slot, 1))
                census_.add(counted, compact_);
        }
    }

    std::string heading() const {
        if (gpus_)
            return fmt::format("{:{}} ST User                 GPUs GPU-Memory  GPU-Name\n\n", "Name", width_);
        if (compact_)
            return fmt::format(
                "{:{}} Platform     Slots Cpus Gpus  TotalGb FreCpu  FreeGb  CpuLoad ST Jobs/Min "
                "MaxSlotGb\n\n",
                "Machine", width_);
        return fmt::format("{:{}} OpSys      Arch   State     Activity LoadAv Mem    ActvtyTime\n\n", "Name",
                           width_);
    }

    bool compact_ = false, gpus_ = false, only_totals_ = false;
    std::string state_, lines_;
    std::set<std::string, LessIgnoringCase> names_;
    Constraints constraints_;
    AdPrinter printer_;
    Census census_;
    std::size_t width_ = 12;
};

}  // namespace

int status(const Arguments& words) {
    StatusListing(words).show();
    return 0;
}

}  // namespace grid::cli::condor
