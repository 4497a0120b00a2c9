#include "job/dag/dag.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include <array>
#include <span>
#include "base/number.hpp"
#include "base/spelling.hpp"
#include "base/text.hpp"
#include "job/dialects/htcondor/lines.hpp"

namespace grid::job::dag {
namespace {

using namespace htcondor;

constexpr auto keywords = std::to_array<std::string_view>(
    {"JOB", "NODE", "SUBDAG", "PARENT", "VARS", "RETRY", "SCRIPT", "PRIORITY", "DONE"});
// What ALL_NODES may copy.
constexpr std::size_t max_copied_bytes = 4 * max_file_bytes;

// The words of one line, taken in turn.
class Words {
public:
    // Among a script's arguments, a # is one of them.
    explicit Words(const Line& line)
        : place(line.place),
          text_(lower(trim(line.text).substr(0, 6)) == "script" ? std::string(trim(line.text))
                                                                : line.without_comments()),
          rest_(text_) {}
    Words(const Words&) = delete;

    bool empty() const { return rest_.empty(); }
    std::string_view peek() const { return rest_.substr(0, rest_.find_first_of(" \t")); }

    std::string take(std::string_view what) {
        if (empty()) fail(place, fmt::format("the line ends before its {}", what), "add that");
        std::string word(peek());
        rest_ = trim(rest_.substr(word.size()));
        return word;
    }

    // A name with spaces goes in double quotes.
    std::string take_path(std::string_view what) {
        const std::size_t close = rest_.starts_with('"') ? rest_.find('"', 1) : npos;
        if (close == npos) return take(what);
        std::string path(rest_.substr(1, close - 1));
        rest_ = trim(rest_.substr(close + 1));
        return path;
    }

    bool skip(std::string_view word) { return same_ignoring_case(peek(), word) && !take(word).empty(); }

    template <class Number>
    Number take_number(std::string_view what) {
        const std::string word = take(what);
        const auto number = parse_number<Number>(word);
        if (!number) fail(place, fmt::format("{} is not a {}", shown(word), what), "write a whole number");
        return *number;
    }

    // NAME="VALUE", as a line of a submit file.
    std::string take_variable() {
        const std::size_t equals = rest_.find('=');
        const std::string_view name = trim(rest_.substr(0, equals)),
                               quoted = equals == npos ? "" : trim(rest_.substr(equals + 1));
        if (!is_name(name.substr(name.starts_with('+') ? 1 : 0)) || !quoted.starts_with('"'))
            fail(place, fmt::format("{} is not NAME=\"VALUE\"", shown(rest_)),
                 "put the value in plain double quotes, and type them again if they were pasted");
        if (lower(name).starts_with("queue"))
            fail(place, "a variable's name cannot start with queue", "rename it");
        std::string value;
        for (std::size_t at = 1; at < quoted.size(); ++at) {
            if (quoted[at] == '"') {
                rest_ = trim(quoted.substr(at + 1));
                // As a block, so that a # or a final \ stays part of it.
                return fmt::format("{} @=dag_value\n{}\n@dag_value", name, value);
            }
            if (quoted.substr(at, 2) == "\\\"" || quoted.substr(at, 2) == "\\\\") ++at;
            value += quoted[at];
        }
        fail(place, fmt::format("the value of {} has no closing quote", name),
             "add one; write \\\" for a quote inside it");
    }

    void finish() const {
        if (!empty())
            fail(place, fmt::format("grid does not support {} here", shown(peek())),
                 "remove it; docs/htcondor.md lists what a DAG may say");
    }

    const Place place;

private:
    std::string text_;
    std::string_view rest_;
};

class DagReader {
public:
    Dag read(std::string_view text, const std::string& name) {
        // A line may name a node that is declared below it.
        for (const bool declaring : {true, false}) {
            LineReader lines(text, name);
            while (const auto line = lines.next()) {
                Words words(*line);
                const std::string keyword = keyword_of(words);
                const bool declares = keyword == "job" || keyword == "node" || keyword == "subdag";
                if (declares != declaring) continue;
                declares ? declare(words, keyword == "subdag") : describe(words, keyword);
                words.finish();
            }
        }
        if (dag_.nodes.empty()) fail({name, 1}, "the DAG has no nodes", "add JOB NAME FILE");
        check_for_cycle(name);
        return std::move(dag_);
    }

private:
    static std::string keyword_of(Words& words) {
        const std::string typed = words.take("keyword");
        std::string word = lower(typed);
        for (const std::string_view known : keywords) {
            if (word == lower(known)) return word;
        }
        const std::vector<std::string> names(keywords.begin(), keywords.end());
        const auto nearest = nearest_name(word, names);
        fail(words.place, fmt::format("grid does not support the DAG keyword {}", shown(typed)),
             nearest ? fmt::format("did you mean {}?", *nearest) : "it knows " + join(names, ", "));
    }

    void declare(Words& words, bool is_dag) {
        if (is_dag && !words.skip("EXTERNAL"))
            fail(words.place, "SUBDAG lacks the word EXTERNAL", "write SUBDAG EXTERNAL NAME FILE");
        if (dag_.nodes.size() == max_nodes)
            fail(words.place, fmt::format("the DAG has more than {} nodes", max_nodes),
                 "give each more jobs, or use sub-DAGs");
        Node& node = dag_.nodes.emplace_back(Node{.name = words.take("node's name"), .is_dag = is_dag});
        for (const std::string_view reserved : {"PARENT", "CHILD", "ALL_NODES"}) {
            if (same_ignoring_case(node.name, reserved))
                fail(words.place, fmt::format("a node cannot be named {}", reserved), "rename it");
        }
        if (!indexes_.emplace(node.name, dag_.nodes.size() - 1).second)
            fail(words.place, fmt::format("there is a node {} already", shown(node.name)),
                 "give each a name of its own");
        node.file = words.take_path("file");
        if (node.file == "{" || node.file.starts_with("@="))
            fail(words.place, "grid does not support a submit description inside a DAG", "put it in a file");
        for (bool more = true; more;) {
            if (words.skip("DIR")) {
                node.folder = words.take_path("folder");
            } else if (words.skip("NOOP")) {
                node.noop = true;
            } else {
                more = words.skip("DONE");
                node.done |= more;
            }
        }
    }

    std::size_t index_of(const std::string& name, const Place& place) const {
        const auto found = indexes_.find(name);
        if (found == indexes_.end())
            fail(place, fmt::format("there is no node {}", shown(name)),
                 "declare it with JOB; names differ by letter case, and only spaces separate them");
        return found->second;
    }

    std::span<Node> take_nodes(Words& words) {
        if (words.skip("ALL_NODES")) return dag_.nodes;
        return {&dag_.nodes[index_of(words.take("node's name"), words.place)], 1};
    }

    void charge(std::size_t bytes, std::size_t copies, const Place& place) {
        copied_bytes_ += (bytes + sizeof(std::string)) * copies;
        if (copied_bytes_ > max_copied_bytes)
            fail(place, "the DAG says too much about its nodes",
                 "move what they share into their submit files");
    }

    void describe(Words& words, const std::string& keyword) {
        if (keyword == "parent") return link(words);
        if (keyword == "script") return add_script(words);
        const std::span<Node> nodes = take_nodes(words);
        charge(0, nodes.size(), words.place);
        if (keyword == "vars") return add_variables(words, nodes);
        const auto retries = keyword == "retry" ? words.take_number<std::uint32_t>("number of retries") : 0;
        const auto unless = keyword == "retry" && words.skip("UNLESS-EXIT")
                                ? std::optional(words.take_number<int>("status"))
                                : std::nullopt;
        const auto priority = keyword == "priority" ? words.take_number<std::int32_t>("priority") : 0;
        for (Node& node : nodes) {
            if (keyword == "retry") std::tie(node.retries, node.unless_exit) = std::tie(retries, unless);
            if (keyword == "priority") node.priority = priority;
            if (keyword == "done") node.done = true;
        }
    }

    void add_variables(Words& words, std::span<Node> nodes) {
        const bool appends = words.skip("APPEND");
        if (!appends) words.skip("PREPEND");
        do {
            const std::string line = words.take_variable();
            charge(line.size(), nodes.size(), words.place);
            for (Node& node : nodes) (appends ? node.appended : node.first).push_back(line);
        } while (!words.empty());
    }

    void add_script(Words& words) {
        const bool is_pre = words.skip("PRE");
        if (!is_pre && !words.skip("POST"))
            fail(words.place, fmt::format("grid does not support SCRIPT {}", shown(words.peek())),
                 "write SCRIPT PRE or SCRIPT POST");
        const std::span<Node> nodes = take_nodes(words);
        std::vector<std::string> command{words.take_path("program")};
        while (!words.empty()) command.push_back(words.take("argument"));
        for (const std::string& word : command) charge(word.size(), nodes.size(), words.place);
        for (Node& node : nodes) (is_pre ? node.pre : node.post) = command;
    }

    void link(Words& words) {
        std::vector<std::size_t> parents, children;
        while (!words.skip("CHILD")) parents.push_back(index_of(words.take("word CHILD"), words.place));
        while (!words.empty()) children.push_back(index_of(words.take("child"), words.place));
        if (parents.empty() || children.empty())
            fail(words.place, "the line lacks a parent or a child", "write PARENT A B CHILD C");
        edges_ += parents.size() * children.size();
        if (edges_ > max_edges)
            fail(words.place, fmt::format("the DAG has more than {} links", max_edges),
                 "put a NOOP node between many parents and many children");
        for (const std::size_t parent : parents)
            std::ranges::copy(children, std::back_inserter(dag_.nodes[parent].children));
    }

    void check_for_cycle(const std::string& name) const {
        std::vector<std::size_t> parents(dag_.nodes.size()), free;
        for (const Node& node : dag_.nodes) {
            for (const std::size_t child : node.children) ++parents[child];
        }
        for (std::size_t i = 0; i < parents.size(); ++i) {
            if (parents[i] == 0) free.push_back(i);
        }
        for (std::size_t next = 0; next < free.size(); ++next) {
            for (const std::size_t child : dag_.nodes[free[next]].children) {
                if (--parents[child] == 0) free.push_back(child);
            }
        }
        if (free.size() == parents.size()) return;
        const auto stuck =
            std::ranges::find_if(parents, [](std::size_t count) { return count > 0; }) - parents.begin();
        throw Error{fmt::format("{}: its PARENT lines form a cycle, so the node {} could never start",
                                printable(name), shown(dag_.nodes[stuck].name)),
                    "remove one of the links"};
    }

    Dag dag_;
    std::map<std::string, std::size_t> indexes_;
    std::size_t edges_ = 0, copied_bytes_ = 0;
};

}  // namespace

Dag read_dag(std::string_view text, const std::string& name) { return DagReader().read(text, name); }

std::vector<std::string> read_rescue(std::string_view text, const std::string& name) {
    std::vector<std::string> done;
    LineReader lines(text, name);
    while (const auto line = lines.next()) {
        Words words(*line);
        // HTCondor notes the retries that are left. A new run has them all again.
        if (words.skip("RETRY")) continue;
        if (words.skip("DONE")) done.push_back(words.take("node's name"));
        words.finish();
    }
    return done;
}

}  // namespace grid::job::dag
