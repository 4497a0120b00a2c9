#include "node/home/user_log.hpp"

#include <ctime>

namespace grid::node {
namespace {

using store::EventKind;

// HTCondor's event numbers.
enum class Code : std::uint8_t {
    submit = 0,
    execute = 1,
    evict = 4,
    terminate = 5,
    generic = 8,
    abort = 9,
    suspend = 10,
    unsuspend = 11,
    hold = 12,
    release = 13
};

// HTCondor's reader has a fixed buffer for a generic event.
constexpr std::size_t max_note_bytes = 1000;

std::string local_time(Millis time) {
    const std::time_t seconds = time / 1s;
    std::tm parts{};
    localtime_r(&seconds, &parts);
    std::array<char, 32> text{};
    return {text.data(), std::strftime(text.data(), text.size(), "%F %T", &parts)};
}

std::string host(const store::Roster& roster, NodeId node) {
    const auto member = roster.members.find(node);
    return fmt::format("<{}?alias={}>",
                       member == roster.members.end() ? "0.0.0.0:0" : member->second.contact.address,
                       roster.name_of(node));
}

std::string dag_node_line(const classad::Ad& ad) {
    const classad::Value name = classad::evaluate_attribute("DAGNodeName", ad);
    const auto* text = name.get<std::string>();
    return text == nullptr ? "" : "    DAG Node: " + printable(*text).substr(0, max_note_bytes) + '\n';
}

std::string usage(Millis user, Millis system, std::string_view label) {
    const auto clock = [](Millis time) {
        return fmt::format("{} {:02}:{:02}:{:02}", time / 24h, time / 1h % 24, time / 1min % 60,
                           time / 1s % 60);
    };
    return fmt::format("\t\tUsr {}, Sys {}  -  {} Usage\n", clock(user), clock(system), label);
}

std::string bytes_moved(std::string_view scope) {
    return fmt::format("\t0  -  {0} Bytes Sent By Job\n\t0  -  {0} Bytes Received By Job\n", scope);
}

// With an outcome, the job ended by itself and runs again.
std::string eviction(const store::Attempt& attempt, const std::string& reason) {
    const store::Outcome outcome = attempt.outcomes.empty() ? store::Outcome{} : attempt.outcomes.front();
    return "Job was evicted.\n\t(0) CPU times\n" + usage(outcome.user_cpu, outcome.system_cpu, "Run Remote") +
           usage({}, {}, "Run Local") + bytes_moved("Run") + reason;
}

std::string termination(const store::Outcome& outcome) {
    std::string text =
        outcome.signal != 0
            ? fmt::format("\t(0) Abnormal termination (signal {})\n\t(0) No core file\n", outcome.signal)
            : fmt::format("\t(1) Normal termination (return value {})\n", outcome.exit_code);
    for (const std::string scope : {"Run", "Total"}) {
        text +=
            usage(outcome.user_cpu, outcome.system_cpu, scope + " Remote") + usage({}, {}, scope + " Local");
    }
    return "Job terminated.\n" + text + bytes_moved("Run") + bytes_moved("Total");
}

}  // namespace

std::string user_log_entry(const Parcel& parcel, store::Proc proc, const classad::Ad& ad,
                           const std::string& note, const store::Roster& roster, NodeId home) {
    const store::Event& event = parcel.event;
    const auto entry = [&](Code code, const std::string& body) {
        return fmt::format("{:03} ({:03}.{:03}.000) {} {}...\n", static_cast<int>(code), event.batch, proc,
                           local_time(event.time), body);
    };
    const auto remark = [&](const std::string& text) {
        return text.empty() ? "" : entry(Code::generic, printable(text).substr(0, max_note_bytes) + '\n');
    };
    const std::string noted = remark(note);
    const std::string reason = '\t' + printable(event.reason.text) + '\n';
    const auto submission = [&] { return "Job submitted from host: " + host(roster, home) + '\n'; };
    switch (event.kind) {
        case EventKind::submitted: return entry(Code::submit, submission() + dag_node_line(ad));
        case EventKind::started: {
            const NodeId node = parcel.attempt->placements.front().node;
            return remark(parcel.attempt->resumption.note) +
                   entry(Code::execute, fmt::format("Job executing on host: {}\n\tSlotName: slot1@{}\n",
                                                    host(roster, node), roster.name_of(node)));
        }
        case EventKind::requeued:
            // Readers take a job that has terminated for gone, until it is submitted again.
            if (event.revives()) return entry(Code::submit, submission() + "    " + reason.substr(1));
            return parcel.attempt->started_at == 0ms ? ""
                                                     : entry(Code::evict, eviction(*parcel.attempt, reason));
        case EventKind::finished: return noted + entry(Code::terminate, termination(*parcel.outcome()));
        case EventKind::held:
            if (event.reason.code == store::HoldCode::submitted) return "";
            return noted +
                   entry(Code::hold, fmt::format("Job was held.\n{}\tCode {} Subcode {}\n", reason,
                                                 static_cast<int>(event.reason.code), event.reason.subcode));
        case EventKind::suspended:
            return entry(Code::suspend, "Job was suspended.\n\tNumber of processes actually suspended: 1\n");
        case EventKind::resumed: return entry(Code::unsuspend, "Job was unsuspended.\n");
        case EventKind::released: return entry(Code::release, "Job was released.\n" + reason);
        case EventKind::removed: return entry(Code::abort, "Job was aborted.\n" + reason);
    }
    return {};
}

}  // namespace grid::node
