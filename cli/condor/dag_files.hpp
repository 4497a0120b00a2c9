#pragma once

// What is kept beside a DAG's file. Each function may throw Error.

#include "base/file.hpp"
#include "job/dag/progress.hpp"
#include "job/ids.hpp"

namespace grid::cli::condor {

// Reads it, and marks the nodes that earlier runs have done.
job::dag::Dag load_dag(const std::string& path, bool with_rescue);
// Lists the nodes that are done in the next FILE.rescueNNN.
void write_rescue(const std::string& path, const job::dag::Dag& dag, const job::dag::Progress& progress);
void set_rescues_aside(const std::string& path);

// FILE.journal: the DAG as a run found it, and the result of each step since. It holds a lock for its run.
class DagJournal {
public:
    struct Entry {
        std::size_t node = 0;
        int result = 0;
        job::BatchId batch = 0;  // of its job
        GRID_FIELDS(node, result, batch)
    };
    struct Contents {
        job::BatchId run = 0;
        job::dag::Dag dag;
        std::vector<Entry> entries;
        bool is_over = false;
    };

    // Throws Error with the code "busy" if another process has it.
    explicit DagJournal(const std::string& dag_path);

    const Contents& found() const { return found_; }
    // Each is flushed when it returns.
    void begin(job::BatchId run, const job::dag::Dag& dag);
    void add(const Entry& entry);
    // Its rescue file is written, if it needs one.
    void end();

private:
    void append(const std::string& record);

    std::string path_;
    Fd file_;
    Contents found_;
};

// As far as the entries go.
job::dag::Progress replay(const DagJournal::Contents& journal);

}  // namespace grid::cli::condor
