// grid drain and resume.

#include "cli/draining.hpp"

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
