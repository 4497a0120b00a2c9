#include <set>

#include "job/classad/classad.hpp"
#include "tests/support/catch.hpp"

using namespace grid::classad;

namespace {

struct Row {
    const char* expr;
    const char* want;
};

Value run(std::string_view expr, std::uint64_t seed = 1) {
    static const Ad job = Ad::parse(R"([Cpus = 2; Name = "job"; Need = Cpus * 1000 + Spare; Loop = Loop + 1;
                                        Inner = [a = Cpus; b = Spare; c = TARGET.Spare; d = MY.a];
                                        Wanted = Bytes > 10])");
    static const Ad machine = Ad::parse(R"([Cpus = 16; Spare = 5; Half = Cpus / 2; Asked = TARGET.Cpus;
                                            Cards = {One, Two}; One = [Bytes = 8]; Two = [Bytes = 24]])");
    return evaluate(Expr::parse(expr), job, {.target = &machine, .unix_time = 1'000'000'000, .seed = seed});
}

void check(std::initializer_list<Row> rows) {
    for (const Row& row : rows) {
        CAPTURE(row.expr);
        CHECK(run(row.expr).text() == row.want);
    }
}

// An ad in which a0 is `first`, and each later attribute applies `step` to the one before.
Value repeated(const std::string& first, const char* step, int times) {
    Ad ad;
    ad.set("a0", Expr::parse(first));
    for (int i = 0; i < times; ++i) {
        ad.set(fmt::format("a{}", i + 1),
               Expr::parse(fmt::format(fmt::runtime(step), fmt::format("a{}", i))));
    }
    return evaluate_attribute(fmt::format("a{}", times), ad);
}

}  // namespace

TEST_CASE("arithmetic is defined at the edges") {
    check({
        {"2 + 3 * 4 - 9 / 2", "10"},
        {"9 / 2.0", "4.5"},
        {"-9 % 4", "-1"},
        {"9.0 % 4", "error"},
        {"4 / 0", "error"},
        {"4.0 / 0", "error"},
        {"9223372036854775807 + 1", "-9223372036854775808"},
        {"-9223372036854775808 / -1", "9223372036854775807"},
        {"-9223372036854775808 % -1", "0"},
        {"-(-9223372036854775808)", "-9223372036854775808"},
        {"1 << 65", "2"},
        {"-32 >> 3", "-4"},
        {"-1 >>> 60", "15"},
        {"12 & 10 | 1 ^ 3", "10"},
        {"true + 4", "5"},
        {"true & true", "error"},
    });
}

TEST_CASE("undefined and error spread unless the answer is settled") {
    check({
        {"Nothing > 1", "undefined"},
        {"Nothing + error", "error"},
        {"Nothing || 3", "true"},
        {"Nothing && 0", "false"},
        {"Nothing && true && true", "undefined"},
        {"Nothing || \"text\"", "error"},
        {"false && Loop", "false"},
        {"Nothing ? 1 : 2", "undefined"},
        {"0 ? 1 : 0 ? 2 : 3", "3"},
        {"4 ?: 5 * 2", "8"},
        {"4 ? : 5 * 2", "4"},
        {"Nothing ?: Nothing ?: 6", "6"},
        {"Nothing is undefined", "true"},
        {"2 =?= 2.0", "false"},
        {"{1} =?= {1}", "error"},
        {R"("Linux" == "LINUX")", "true"},
        {R"("Linux" =!= "LINUX")", "true"},
    });
}

TEST_CASE("a name is looked up from where it was written") {
    check({
        {"cpus", "2"},
        {"Spare", "5"},
        {"MY.Spare", "undefined"},
        {"TARGET.Cpus", "16"},
        {"TARGET[\"Cpus\"]", "16"},
        {"Half", "8"},
        {"Asked", "2"},
        {"Need", "2005"},
        {"{Inner.a, Inner.b, Inner.c, Inner.d}", "{ 2,undefined,5,2 }"},
        {"[Cpus = 7; n = [Cpus = 8; v = {Cpus, parent.Cpus, .Cpus}]].n.v", "{ 8,7,2 }"},
        {"Cards.Bytes", "{ 8,24 }"},
        {"Cards[1].Bytes", "24"},
        {"Cards[2]", "error"},
        {"CurrentTime - time()", "0"},
        {"eval(strcat(\"Cp\", \"us\"))", "2"},
        {"evalInEachContext(Bytes + Cpus, Cards)", "{ 24,40 }"},
        {"countMatches(Wanted, Cards)", "1"},
        {"unparse(Need)", "\"Cpus * 1000 + Spare\""},
        {"unresolved(Need)", "\"Spare\""},
    });
    CHECK(evaluate(Expr::parse("TARGET.Cpus"), Ad::parse("[Cpus = 1]")).text() == "undefined");
    CHECK(evaluate_attribute("Cpus", Ad{}).text() == "undefined");
}

TEST_CASE("functions of numbers and lists") {
    check({
        {"noSuchFunction(1)", "error"},
        {"floor(1, 2)", "error"},
        {"ifThenElse(Cpus > 1, 4, Loop)", "4"},
        {R"x({int("12.9 GB"), int(-1.5), int(1e30), real("0.5"), bool("True")})x",
         "{ 12,-1,-9223372036854775808,0.5,true }"},
        {"{floor(-0.5), ceiling(0.5), round(0.5), round(1.5)}", "{ -1,1,0,2 }"},
        {"{pow(-3, 3), pow(4, -1), pow(2.0, 3)}", "{ -27,0.25,8.0 }"},
        {"{quantize(5, 4), quantize(-5, 4), quantize(5, 0), quantize(4.5, 2)}", "{ 8,-4,5,6.0 }"},
        {"{quantize(3, {2, 4, 8}), quantize(9, {2, 4, 8})}", "{ 4,16 }"},
        {"{sum({}), avg({1, Nothing, 4}), min({}), max({7, 1.5})}", "{ 0,2.5,undefined,7.0 }"},
        {R"({member("X", {0, "x"}), identicalMember("X", {"x"})})", "{ true,false }"},
        {R"({anyCompare(">", {1, 9}, 5), allCompare(">", {1, 9}, 5), anyCompare("~", {}, 1)})",
         "{ true,false,error }"},
    });
}

TEST_CASE("functions of strings") {
    check({
        {R"(strcat(Name, 1, true, 0.25))", R"("job1true2.500000000000000E-01")"},
        {R"({join("/", 1, Nothing, 2), join("/", {Nothing}), toUpper(Name)})",
         R"({ "1/2",undefined,"JOB" })"},
        {R"({substr("abcdef", 1, -2), substr("abcdef", -2), substr("ab", 5, -9)})", R"({ "bcd","ef","" })"},
        {R"(substr("ab", -9223372036854775808, 9223372036854775807))", R"("ab")"},
        {R"(split("x,,y  z"))", R"({ "x","","y","z" })"},
        {R"({splitUserName("ann"), splitSlotName("pc")})", R"({ { "ann","" },{ "","pc" } })"},
        {R"({strcmp("b", "B"), stricmp("b", "B")})", "{ 1,0 }"},
        {R"({versionLT("5.9", "5.15"), versionLT("1.01", "1.1"), version_in_range(4, 1, "3.9")})",
         "{ true,true,false }"},
        {"{interval(59), interval(600), interval(-86401)}", R"({ "59","10:00","-1+00:00:01" })"},
        {R"(formatTime(time(), "%F %T"))", R"("2001-09-09 01:46:40")"},
        {R"({stringListSize("x; y;;", ";"), stringListSum("4 5"), stringListMax("-3,-2.5")})",
         "{ 2,9,-2.5 }"},
        {R"({stringListIMember("X", "w, x"), stringListSubsetMatch("x,z", "x,y")})", "{ true,false }"},
        {R"(listToArgs({"a b", "it's", ""}))", R"("a' 'b it''''s ''")"},
        {R"(argsToList("'a b' 'it''s' ''"))", R"({ "a b","it's","" })"},
        {R"(mergeEnvironment(envV1ToV2("B=1;A=x y"), "B=2"))", R"("A=x' 'y B=2")"},
        {R"({userHome("ann", "/tmp"), userMap("groups", "ann")})", R"({ "/tmp",undefined })"},
    });
}

TEST_CASE("instants and intervals are types of their own") {
    check({
        {R"(absTime("2001-09-09T03:46:40+02:00"))", "absTime(1000000000,7200)"},
        {R"(absTime("2001-09-09") < absTime())", "true"},
        {R"(string(absTime(0, -3600) + relTime(relTime("1d 2m"))))", R"("1970-01-01T23:02:00-01:00")"},
        {R"({relTime("-1+00:00:01.5"), relTime("2:03"), relTime("soon")})", "{ -86401.5,123.0,error }"},
        {"string(2 * (absTime(100) - absTime(70)))", R"("01:00")"},
        {"{isRelTime(-relTime(1)), isAbsTime(time()), int(relTime(9))}", "{ true,false,9 }"},
        {"{absTime(1) + absTime(1), relTime(1) < 2, relTime(1) / 0, absTime(1) + relTime(1e30)}",
         "{ error,error,error,error }"},
    });
}

TEST_CASE("functions of regular expressions") {
    check({
        {R"({regexp("^J", Name), regexp("^J", Name, "i"), regexp("[", Name)})", "{ false,true,error }"},
        {R"({regexp(Nothing, Name), regexp(Nothing, error)})", "{ undefined,error }"},
        {R"({regexpMember("b$", {"ba", "ab"}), regexpMember("c", {"a", Nothing})})", "{ true,undefined }"},
        {R"(stringList_regexpMember("^y", "x:y", ":"))", "true"},
        {R"x(regexps("(\\w+)-(\\d+)", "a lab-12 b", "\\2.\\1"))x", R"("12.lab")"},
        {R"({replace("o", "solo", "0"), replaceAll("o", "solo", "0")})", R"({ "s0lo","s0l0" })"},
        {R"({replaceAll("x*", "solo", "0"), replace("o", "solo", "\\1")})", "{ error,error }"},
    });
}

TEST_CASE("random numbers follow the seed and stay in range") {
    std::set<std::string> seen;
    for (std::uint64_t seed = 0; seed < 50; ++seed) {
        seen.insert(run("random(3)", seed).text());
        CHECK(run("random() != random() && random(0.5) < 0.5", seed).is_true());
    }
    CHECK(seen == std::set<std::string>{"0", "1", "2"});
    CHECK(run("random()", 7).text() == run("random()", 7).text());
    CHECK(run("random(0)").text() == "error");
}

TEST_CASE("work past the budget is an error that the expression cannot catch") {
    CHECK(run("isError(Loop)").text() == "error");
    CHECK(run(R"x([s = "eval(s)"; v = eval(s)].v)x").text() == "error");
    CHECK(repeated("1", "{0} + {0}", 12).text() == "4096");
    CHECK(repeated("1", "{0} + {0}", 60).text() == "error");
    CHECK(repeated("1", "{{{0}, {0}}}", 60).text() == "error");
    CHECK(repeated("\"ab\"", R"(replaceAll(".", {0}, "\\0\\0\\0\\0"))", 30).text() == "error");
    CHECK(repeated("\"\\\\\"", "string({{{0}}})", 60).text() == "error");
    CHECK(repeated("[v = " + quote(std::string(100'000, 'x')) + "]", "{{{0}, {0}}}", 12).text() == "error");
}

TEST_CASE("a regular expression may read a long string, but not over and over") {
    const std::string subject = quote(std::string(200'000, 'a') + "!b");
    CHECK(run("regexp(\"^a+!\", " + subject + ")").is_true());
    const char* pattern = GENERATE("^(a+)+$", "(?=a*b)", "[ab]{60000}[cd]");
    CHECK(run("regexp(" + quote(pattern) + ", " + subject + ")").text() == "error");
}
