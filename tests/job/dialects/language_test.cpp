#include "tests/job/dialects/submit_folder.hpp"

using namespace grid;
using Catch::Contains;
using Catch::StartsWith;
using test::SubmitFolder;

TEST_CASE_METHOD(SubmitFolder, "lines, conditions and macros give the arguments") {
    const auto [text, want] = GENERATE(table<std::string, std::string>({
        {"ARGUMENTS\t=  a b \r", "a|b"},
        {"arguments = a \\\n# b \\\n  c\\\n  d", "a|cd"},
        {"arguments @=x\n a\n b\n@x", "a|b"},
        {"x = a # note \\\n b\ny = c#d\narguments = $(x) $(y)", "a|b|c#d"},
        {R"(arguments = "'a b' '' ""c""")", "a b||\"c\""},
        {"x = a\nx = $(x) b\nx = $(X:no)$(y:c)\narguments = $(x)", "a|bc"},
        {"n = 1\nv_$(n) = a\narguments = $(v_$(n))", "a"},
        {"arguments = $(DOLLAR)(x) $$(Cpus) $(ls -l) $HOME", "$(x)|$$(Cpus)|$(ls|-l)|$HOME"},
        {"+Size = 4\narguments = $(MY.Size) $(JobId) $(SUBMIT_FILE)", "4|70.0|job.sub"},
        {"if defined x\nx = a\nelif ! 0\nif no\nx = b\nelse\nx = c\nendif\nelse\nx = d\nendif\nargs = $(x)",
         "c"},
        {"if version >= 24.0\narguments = new\nendif", "new"},
        {"x = 7 / 2.0\narguments = $INT(x) $INT(x,%03d) $REAL(x) $REAL(x,%.2f) $EVAL(2 * 3)",
         "3|003|3.5|3.50|6"},
        {"x = strcat(\"a\", 1)\narguments = $STRING(x) $ENV(LAB_A) $ENV(NONE:d)", "a1|1|d"},
        {"x = abcde\narguments = $SUBSTR(x,-2) $SUBSTR(x,1,-1) $SUBSTR(x,1,99)", "de|bcd|bcde"},
        {"x = p, q\narguments = $CHOICE(1,x) $CHOICE(0,r,s) $RANDOM_INTEGER(4,5,9)", "q|r|4"},
        {"f = /a/b/c.d.e\narguments = $Fp(f) $Fdb(f) $Fdd(f) $Fn(f) $Fxb(f) $BASENAME(f,.d.e)",
         "/a/b/|b|a/b/|c.d|e|c"},
    }));
    CAPTURE(text);
    CHECK(arguments(text + "\nqueue") == want);
    CHECK(warnings().empty());
}

TEST_CASE_METHOD(SubmitFolder, "includes are read from files and commands") {
    write("a.inc", "x = file\n");
    CHECK(arguments("include : a.inc\ninclude ifexist : b.inc\ninclude : /bin/echo y = pipe |\n"
                    "include command into c.inc : /bin/echo z = first\n"
                    "include command into c.inc : /bin/echo z = second\narguments = $(x) $(y) $(z)\nqueue") ==
          "file|pipe|first");
    write("bad.inc", "\nnonsense\n");
    CHECK_THAT(refusal("include : bad.inc"), StartsWith("bad.inc:2: "));
}

TEST_CASE_METHOD(SubmitFolder, "a byte order mark is ignored, and UTF-16 is named") {
    CHECK(parse("\xef\xbb\xbfshell = true\rqueue 2\r").batches.at(0).count == 2);
    CHECK_THROWS_WITH(parse(std::string("\xff\xfeq\0", 4)), Contains("UTF-16"));
}

TEST_CASE_METHOD(SubmitFolder, "a refusal names the line and the cause") {
    write("crlf", "#!/bin/sh\r\n");
    write("loop.inc", "include : loop.inc\n");
    const auto [text, place, cause] = GENERATE(table<std::string, std::string, std::string>({
        {"request_cpus 4", "job.sub:2", "request_cpus = VALUE"},
        {"\nrequirements = (a ==", "job.sub:3", "not an expression"},
        {"arguments = a \"b c\"", "job.sub:2", "single quotes"},
        {"arguments = \"a", "job.sub:2", "never closed"},
        {"x @=end\na", "job.sub:2", "@end"},
        {"if 1 < 2\nendif", "job.sub:2", "not a condition"},
        {"if true\nqueue\nendif", "job.sub:4", "below the endif"},
        {"error : no $(x:data)", "job.sub:2", "no data"},
        {"arguments = $INT(nothing)", "job.sub:2", "not a number"},
        {"arguments = $INT(1,%s)", "job.sub:2", "not a format"},
        {"arguments = $INT(1,%d%d)", "job.sub:2", "not a format"},
        {"arguments = $CHOICE(Process,a,b)\nqueue 3", "job.sub:2", "index 2"},
        {"executable = python3", "job.sub:2", "PATH is not searched"},
        {"executable = crlf", "job.sub:2", "CRLF"},
        {"executable =\nqueue", "job.sub:3", "no executable"},
        {"initialdir = $(d)\nqueue d in (\n.\nnone\n)", "job.sub:2", "item at job.sub:5"},
        {"universe = standard", "job.sub:2", "vanilla"},
        {"universe = docker", "job.sub:2", "docker_image"},
        {"hold = maybe", "job.sub:2", "true or false"},
        {"kill_sig = SIGNONE", "job.sub:2", "not a signal"},
        {"request_memory = 2X", "job.sub:2", "not a size"},
        {"request_memroy = 2G", "job.sub:2", "did you mean request_memory"},
        {"should_transfer_files = NO\ntransfer_input_files = run", "job.sub:2", "YES"},
        {"queue x from none.txt", "job.sub:2", "no item file"},
        {"queue x in (\na", "job.sub:2", "never closed"},
        {"queue x in [::0] (a)", "job.sub:2", "step"},
        {"queue 10000000000", "job.sub:2", "limit"},
        {"queue 9000000 x in a b", "job.sub:2", "limit"},
        {"a = $(b)\nb = $(a)\narguments = $(a)", "job.sub:4", "itself"},
        {"include : loop.inc", "loop.inc:1", "includes itself"},
    }));
    CAPTURE(text);
    CHECK_THAT(refusal(text), StartsWith(place + ": ") && Contains(cause));
}

TEST_CASE_METHOD(SubmitFolder, "macros cannot grow without bound") {
    std::string doubling = "x = ab\n", empty_doubling = "m0 =\n", chain = "m0 = a\n";
    for (int i = 1; i <= 60; ++i) {
        doubling += "x = $(x)$(x)\n";
        empty_doubling += fmt::format("m{0} = $(m{1})$(m{1})\n", i, i - 1);
    }
    for (int i = 1; i <= 200; ++i) chain += fmt::format("m{} = $(m{})\n", i, i - 1);
    CHECK_THAT(refusal(doubling), Contains("grows beyond"));
    CHECK_THAT(refusal(empty_doubling + "arguments = $(m60)"), Contains("too many steps"));
    CHECK_THAT(refusal(chain + "arguments = $(m200)"), Contains("nested"));
}

TEST_CASE_METHOD(SubmitFolder, "a likely slip gets one warning, however many jobs it reaches") {
    const auto [text, want] = GENERATE(table<std::string, std::string>({
        {"transfer_inputs = run", "did you mean transfer_input_files"},
        {"requirments = true", "did you mean requirements"},
        {"request_gpu = 1", "did you mean request_gpus"},
        {"arguments = $(Process) $(rate)", "$(rate) is not defined"},
        {"arguments = $(rate:1e-3)", "a default cannot hold"},
        {"arguments = $ENV(NONE)", "UNDEFINED"},
        {"arguments = 1 # one", "part of arguments"},
        {"arguments = 1 \\\noutput = a", "part of this value"},
        {"arguments = \u201ca\u201d", "plain quote"},
        {"environment = A=1 B=2", "only ; separates"},
        {"transfer_input_files = *.txt", "one file"},
        {"request_memory = 1,5G", "starts at 1 MiB"},
    }));
    CAPTURE(text);
    read(text + "\nqueue 3");
    CHECK(submission.warnings.size() == 1);
    CHECK_THAT(warnings(), StartsWith("job.sub:2: ") && Contains(want));
}
