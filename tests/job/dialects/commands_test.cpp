#include "tests/job/dialects/submit_folder.hpp"

using namespace grid;
using test::SubmitFolder;

TEST_CASE_METHOD(SubmitFolder, "commands become attributes") {
    write("tools.sif", "");
    const auto [text, name, source] = GENERATE(table<std::string, std::string, std::string>({
        {"", "RequestCpus", "1"},
        {"", "RequestMemory", ""},
        {"", "Requirements", ""},
        {"", "In", R"("/dev/null")"},
        {"request_memory = 1.5 GiB", "RequestMemory", "1536"},
        {"RequestMemory = 1K", "RequestMemory", "1"},
        {"request_memory = undefined", "RequestMemory", ""},
        {"request_disk = 3M", "RequestDisk", "3072"},
        {"request_disk = RequestCpus * 9", "RequestDisk", "RequestCpus * 9"},
        {"retry_request_memory = 1G, 2G", "RetryRequestMemory", "{1024, 2048}"},
        {"request_seats = 3", "RequestSeats", "3"},
        {"request_gpus = 1\nrequire_gpus = a || b\ngpus_minimum_memory = 1G", "RequireGPUs",
         "(a || b) && GlobalMemoryMb >= GPUsMinMemory"},
        {"request_gpus = 1\ngpus_minimum_runtime = 12.4", "GPUsMinRuntime", "12040"},
        {R"(requirements = regexp("\d # x", Name) # digits)", "Requirements", R"(regexp("\\d # x", Name))"},
        {R"(+Folder = "C:\")", "Folder", R"("C:\\")"},
        {"+RequestCpus = 2\nrequest_cpus = $(Process)", "RequestCpus", "2"},
        {"+Owner = \"root\"", "Owner", ""},
        {"priority = 2 + 3", "JobPrio", "5"},
        {"grid_after = 7, 8.0", "GridAfter", R"("7, 8.0")"},
        {"grid_max_running = 4", "GridMaxRunning", "4"},
        {"allowed_execute_duration = 1.5h", "AllowedExecuteDuration", "5400"},
        {"allowed_job_duration = 2 * Hour", "AllowedJobDuration", "2 * Hour"},
        {"hold = true", "JobStatus", "5"},
        {"kill_sig = 2", "KillSig", R"("SIGINT")"},
        {"batch_name = \"a b\"", "JobBatchName", R"("a b")"},
        {"concurrency_limits = Z, a:2", "ConcurrencyLimits", R"("a:2,z")"},
        {"accounting_group = g\naccounting_group_user = u", "AccountingGroup", R"("g.u")"},
        {"retry_until = 9", "OnExitRemove",
         "NumJobCompletions > JobMaxRetries || ExitCode =?= 0 || ExitCode =?= 9"},
        {"getenv = lab_*, !LAB_A\nenvironment = C=3", "Environment", R"("C=3 'LAB_B=x y'")"},
        {"transfer_output_files = \"\"", "TransferOutput", R"("")"},
        {"when_to_transfer_output = on_exit_or_evict", "ShouldTransferFiles", R"("YES")"},
        {"executable = sort\ntransfer_executable = false", "Cmd", R"("sort")"},
        {"shell = a | b", "Cmd", R"("/bin/sh")"},
        {"container_image = ./tools.sif", "TransferInput", R"("./tools.sif")"},
        {"container_image = host:5000/a/b:1", "ContainerImage", R"("host:5000/a/b:1")"},
        {"container_image = host:5000/a/b:1", "TransferInput", ""},
        {"universe = parallel\nmachine_count = 3", "MaxHosts", "3"},
    }));
    CAPTURE(text, name);
    read(text + "\nqueue 2");
    CHECK(attribute(1, name) == (source.empty() ? "absent" : classad::Expr::parse(source).text()));
}

TEST_CASE_METHOD(SubmitFolder, "initialdir applies to every file but the executable") {
    write("d/in", "");
    read("initialdir = d\ninput = in\noutput = out\nlog = ../log\narguments = $Ff(input)\nqueue");
    CHECK(job::inputs_of(jobs.at(0)).program == folder / "run");
    CHECK(job::inputs_of(jobs.at(0)).files.at(1).source == folder / "d/in");
    CHECK(job::outputs_of(jobs.at(0)).stdout_path == folder / "d/out");
    CHECK(job::outputs_of(jobs.at(0)).user_log == folder / "log");
    CHECK(job::arguments_of(jobs.at(0)).at(0) == folder / "d/in");
}
