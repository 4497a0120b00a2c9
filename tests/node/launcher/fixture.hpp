#pragma once

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <set>

#include "base/file.hpp"
#include "base/text.hpp"
#include "node/launcher/client.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/temp_folder.hpp"

namespace grid::launcher::test {

inline uid_t job_uid() { return geteuid() == 0 ? 1'900'000'007 : geteuid(); }
inline gid_t job_gid() { return geteuid() == 0 ? 1'900'000'007 : getegid(); }

// These say so, if the test must be skipped.
bool sandboxes_work();
bool can_arrange_host();

template <class Condition>
void wait_until(Condition holds) {
    const Millis deadline = steady_now() + 30s;
    while (!holds()) {
        if (steady_now() > deadline) FAIL("the condition never came true");
        poll(nullptr, 0, 1);
    }
}

// Runs this test program again, in a child that has first called `prepare`. True if those tests pass.
bool passes_in_child(const char* tests, bool (*prepare)());

struct Outcome {
    Exit exit;
    std::string out;
    std::string err;
};

// Plays the node.
class Node {
public:
    // /var/tmp is visible to jobs, so a node's folder there has to be hidden on purpose.
    explicit Node(Patience patience = {}, const std::string& under = "/var/tmp");
    ~Node();

    void connect();
    // False, and says so, if cgroups are wanted and this process has none to use.
    bool limit_with(bool cgroups);
    // With its folder made.
    Launch command(std::vector<std::string> argv);
    Launch shell(const std::string& script) { return command({"sh", "-c", script}); }
    // Gives the job a file.
    static void put(const Launch& launch, const std::string& name, std::string_view content, mode_t mode);
    static std::string output(const Launch& launch);

    // Returns once the job has printed something.
    void start_and_await_output(const Launch& launch);
    void read_events();
    Exit await_exit(const std::string& name);
    Outcome run(const Launch& launch);

    std::string outer;   // visible to jobs
    std::string folder;  // the node's own
    std::optional<Client> client;
    std::set<std::string> started, frozen, thawed;
    std::map<std::string, Usage> usage;
    Limiting limiting;

private:
    Patience patience_;
    std::map<std::string, Exit> exits_;
    int jobs_ = 0;
};

}  // namespace grid::launcher::test
