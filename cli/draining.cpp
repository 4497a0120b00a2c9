// grid drain, resume and pause.

#include "cli/draining.hpp"

#include "cli/job_view.hpp"
#include "cli/json.hpp"
#include "cli/restarts.hpp"
#include "cli/site_commands.hpp"
#include "node/api/folder.hpp"

namespace grid::cli {

void drain_node(api::Client& client, const std::string& name, const std::string& reasons) {
    const char* script = std::getenv("GRID_SCRIPT");
    call_through_restart(client, api::Drain{name, reasons, script != nullptr ? script : ""});
}

api::Resume::Reply resume_node(api::Client& client, const std::string& name) {
    api::Resume::Reply reply = call_through_restart(client, api::Resume{name});
    warn(reply.warning);
    return reply;
}

void add_pause_command(Parser& parser) {
    Command<Query<api::Pause>> pause(parser, "pause", "Keep jobs off this desktop for a while",
                                     "grid pause 2h");
    pause.json(pause.state.json);
    pause.option("DURATION", "", "How long, up to 1d; 0 or off ends a pause",
                 [&state = pause.state](const std::string& text) {
                     state.seconds = lower(text) == "off"
                                         ? 0
                                         : std::chrono::duration<double>(parse_duration(text)).count();
                 });
    pause.require("DURATION");
    pause.on_run([](const auto& query) {
        api::Client client(api::node_folder());
        const api::Pause::Reply reply = call_through_restart(client, api::Pause{query.seconds});
        query.json
            ? print_json(reply)
            : print(query.seconds == 0 ? "Jobs may run here again, whenever it is idle.\n"
                                       : fmt::format("No job runs here until {}.\n", date_text(reply.until)));
        return 0;
    });
}

void add_draining_commands(Parser& parser) {
    Command<Query<api::Drain>> drain(parser, "drain", "Take a machine out of service; its running jobs go on",
                                     "grid drain lab-12 --reason 'new disk'");
    drain.text("--reason", "TEXT", "Why; it is added to earlier reasons", drain.state.reason);
    drain.require("--reason");
    drain.json(drain.state.json);
    drain.text("NODE", "", "Its name", drain.state.name);
    drain.require("NODE");
    drain.on_run([](const auto& query) {
        api::Client client(api::node_folder());
        drain_node(client, query.name, query.reason);
        query.json
            ? print_json(Done{})
            : print(fmt::format("{0} takes no new jobs until `grid resume {0}`.\n", printable(query.name)));
        return 0;
    });

    Command<Query<api::Resume>> resume(parser, "resume", "Put a drained machine back into service",
                                       "grid resume lab-12");
    resume.json(resume.state.json);
    resume.text("NODE", "", "Its name", resume.state.name);
    resume.require("NODE");
    resume.on_run([](const auto& query) {
        api::Client client(api::node_folder());
        const api::Resume::Reply reply = resume_node(client, query.name);
        query.json ? print_json(reply) : print(fmt::format("Resumed {}.\n", printable(query.name)));
        return 0;
    });
}

}  // namespace grid::cli
