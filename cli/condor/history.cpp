// condor_history.
#include "cli/condor/jobs.hpp"
#include "cli/output.hpp"
#include "node/api/folder.hpp"

namespace grid::cli::condor {
namespace {

std::string history_line(const classad::Ad& ad) {
    const bool completed = state_of(ad) == JobStatus::completed, ran = integer_of(ad, "NumJobStarts") > 0;
    return fmt::format("{:7} {:14} {} {:>12} {}  {:11} {:15}\n", id_of(ad).text(), text_of(ad, "Owner"),
                       short_date(integer_of(ad, "QDate")),
                       ran ? days_and_time(integer_of(ad, "RemoteWallClockTime")) : "", letter_of(ad),
                       completed ? short_date(integer_of(ad, "CompletionDate")) : "",
                       printable(text_of(ad, "Cmd")) + ' ' + arguments_text(ad));
}

}  // namespace

int history(const Arguments& words) {
    Choice choice;
    AdPrinter printer;
    std::uint64_t room = UINT64_MAX;
    Flags flags("condor_history", "[CLUSTER | CLUSTER.PROC | OWNER]...", words);
    for (const char* name : {"lim|it", "m|atch"})
        flags.option(name, "N", "at most so many jobs",
                     [&](const std::string& text) { room = count_after("-limit", text); });
    flags.flag("back|wards", "the latest first, as by default", [] {});
    flags.flag("wi|de", "cut nothing, as by default", [] {});
    choice.constraints.add_flag(flags);
    printer.add_flags(flags);
    flags.parse([&](const std::string& operand) { choice.add(operand); });

    api::Client client(api::node_folder());
    if (!printer.chosen())
        print(" ID     OWNER          SUBMITTED   RUN_TIME     ST COMPLETED   CMD            \n");
    each_finished(client, choice, [&](const classad::Ad& ad) {
        if (room == 0) return false;
        printer.chosen() ? printer.add(ad) : print(history_line(ad));
        return --room > 0;
    });
    printer.finish();
    return 0;
}

}  // namespace grid::cli::condor
