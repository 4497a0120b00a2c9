#include "job/dag/dag.hpp"

#include <random>

#include "base/error.hpp"
#include "job/dag/progress.hpp"
#include "tests/support/catch.hpp"

using namespace grid::job::dag;

namespace {

std::string refusal_of_dag(const std::string& text) {
    try {
        read_dag(text, "x.dag");
    } catch (const grid::Error& error) {
        return error.message + "; " + error.cure;
    }
    return "";
}

}  // namespace

TEST_CASE("a DAG file's lines may come in any order and letter case") {
    const Dag dag = read_dag(R"(# a comment
parent a child b
Retry ALL_NODES 2 unless-exit 9
vars a x="1 # \"two\"" y = "\\"
job a "my file.sub" dir sub noop
SubDag External b inner.dag
script post b check.sh $RETURN)",
                             "x.dag");
    REQUIRE(dag.nodes.size() == 2);
    const Node &a = dag.nodes[0], &b = dag.nodes[1];
    CHECK((a.file == "my file.sub" && a.folder == "sub" && a.noop && !a.is_dag));
    CHECK(a.children == std::vector<std::size_t>{1});
    REQUIRE(a.first.size() == 2);
    CHECK_THAT(a.first[0], Catch::Contains("\n1 # \"two\"\n"));
    CHECK((b.is_dag && b.retries == 2 && b.unless_exit == 9));
    CHECK(b.post == std::vector<std::string>{"check.sh", "$RETURN"});
}

TEST_CASE("a bad DAG file is refused with its cause") {
    const auto [line, cause] = GENERATE(table<std::string, std::string>({
        {"SPLICE s other.dag", "keyword `SPLICE`"},
        {"PARNET a CHILD b", "did you mean PARENT"},
        {"PARENT a CHILD A", "letter case"},
        {"PARENT a,b CHILD b", "only spaces"},
        {"PARENT a b", "CHILD"},
        {"PARENT a CHILD b\nPARENT b CHILD a", "cycle"},
        {"JOB a again.sub", "already"},
        {"JOB c c.sub SOON", "SOON"},
        {"VARS a x=“1”", "plain double quotes"},
        {"VARS a x=\"1", "closing quote"},
        {"RETRY a -1", "whole number"},
        {"SCRIPT DEFER 4 60 PRE a x.sh", "DEFER"},
    }));
    CHECK_THAT(refusal_of_dag("JOB a a.sub\nJOB b b.sub\n" + line), Catch::Contains(cause));
}

TEST_CASE("a DAG past the limit of links is refused before they are made") {
    std::string text = "JOB a a.sub\nJOB b b.sub\nPARENT";
    for (const char* words : {" a", " b"}) {
        for (int i = 0; i < 3000; ++i) text += words;
        text += words == std::string(" a") ? " CHILD" : "\n";
    }
    CHECK_THAT(refusal_of_dag(text), Catch::Contains("links"));
}

TEST_CASE("in random DAGs a node runs if and only if its parents have succeeded") {
    std::mt19937 random(GENERATE(range(0U, 100U)));
    constexpr std::size_t size = 30;
    Dag dag{std::vector<Node>(size)};
    std::vector<std::vector<std::size_t>> parents(size);
    for (std::size_t node = 0; node < size; ++node) {
        dag.nodes[node].retries = random() % 3;
        if (random() % 3 == 0) dag.nodes[node].pre = {"pre"};
        if (random() % 3 == 0) dag.nodes[node].post = {"post"};
        for (std::size_t links = node == 0 ? 0 : random() % 3; links > 0; --links)
            dag.nodes[parents[node].emplace_back(random() % node)].children.push_back(node);
    }
    Progress progress(dag);
    const auto is_free = [&](std::size_t node) {
        return std::ranges::all_of(
            parents[node], [&](std::size_t parent) { return progress.state(parent).step == Step::done; });
    };
    while (!progress.active().empty()) {
        const std::size_t node =
            std::next(progress.active().begin(), static_cast<long>(random() % progress.active().size()))
                ->second;
        REQUIRE(is_free(node));
        progress.record(node, random() % 5 == 0 ? 1 : 0);
    }
    for (std::size_t node = 0; node < size; ++node) {
        const Progress::State& state = progress.state(node);
        CHECK((state.step == Step::blocked) == !is_free(node));
        if (state.step == Step::failed) CHECK(state.retry == dag.nodes[node].retries);
    }
}
