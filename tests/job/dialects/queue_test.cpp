#include "tests/job/dialects/submit_folder.hpp"

using namespace grid;
using Catch::Contains;
using test::SubmitFolder;

TEST_CASE_METHOD(SubmitFolder, "each form of queue statement makes its jobs") {
    for (const char* name : {"b.txt", "B.txt", "a.txt", "d.txt/x"}) write(name, "");
    const auto [text, want] = GENERATE(table<std::string, std::string>({
        {"arguments = $(Process).$(Step)\nqueue 1 + 1\nqueue # one more", "0.0 1.1 2.0"},
        {"arguments = $(Item)$(Row)\nqueue 2 in a, b", "a0 a0 b1 b1"},
        {"arguments = $(x)$(ItemIndex)\nqueue x in [-4::2] (a b c d e)", "b1 d3"},
        {"arguments = $(x) $(y)\nqueue x y in (\n1 2 # first\n\n# 3 4\n5 , #fff\n)", "1|2 5|#fff"},
        {"queue x, arguments from (\n1 a b\n)\n+X = $(x:0)\nqueue", "a|b a|b"},
        {"arguments = $(x)\nqueue x from /usr/bin/seq 2 |", "1 2"},
        {"arguments = $(x)\nqueue x matching [a-b].txt *.txt", "a.txt b.txt B.txt d.txt/"},
        {"arguments = $(x)\nqueue x matching dirs *", "d.txt/"},
        {"arguments = $(x)\nqueue x matching files [1:] *.txt", "a.txt b.txt"},
        {"arguments = $(x)\nx = old\nqueue x in new\nqueue", "new old"},
        {"arguments = $(x)\nqueue x from a.txt", ""},
    }));
    CAPTURE(text);
    CHECK(arguments(text) == want);
}

TEST_CASE_METHOD(SubmitFolder, "an item file reads the same however it was saved") {
    const auto [form, rows] = GENERATE(table<std::string, std::string>({
        {"", "1 a\n2 b"},
        {"",
         "\xef\xbb\xbf"
         "1,a\r\n\r\n2,b\r\n"},
        {"", "# rates\r1\ta\r2\tb\r"},
        {"", "X,Y\n1 , a\n,\n2, b\n"},
        {"table", "\"x\";\"y\"\r\n1;\"a\";\r\n2;b;\r\n"},
        {"table(skip=1, header)", "Rates\nrate\tname\n1\ta\n2\tb\n"},
    }));
    CAPTURE(rows);
    write("rows", rows);
    CHECK(arguments("arguments = $(x) $(y)\nqueue x, y from " + form + " rows") == "1|a 2|b");
}

TEST_CASE_METHOD(SubmitFolder, "a table names its variables and may quote its fields") {
    write("rows", "name,size\n\"Fox, \"\"red\"\"\",3\ngrey owl,\n");
    CHECK(arguments("shell = $(name)/$(size)\nqueue from table rows") == "-c|Fox, \"red\"/3 -c|grey owl/");
    CHECK_THAT(warnings(), !Contains("rows:"));
    write("rows", "name\n\"two\nlines\"\n");
    CHECK_THAT(refusal("queue from table rows"), Contains("rows:2: ") && Contains("not closed"));
}

TEST_CASE_METHOD(SubmitFolder, "rows that may be misread are named") {
    const auto [rows, want] = GENERATE(table<std::string, std::string>({
        {"1,a\n2;b\n3;c\n", "semicolons"},
        {"1,a\n\"2\",b\n", "quotes"},
        {"1,a\n2 3,b\n", "split at a space"},
        {"1,a\n2,b,c\n", "gives y the value `b,c`"},
        {"1,a\n2\n", "1 values for 2 variables"},
        {"\nrate,name\n1,a\n", "looks like a header"},
        {"\ny,x\na,b\n", "looks like a header"},
    }));
    CAPTURE(rows);
    write("rows", rows);
    read("shell = echo $(x) $(y)\nqueue x, y from rows");
    CHECK_THAT(warnings(), Catch::StartsWith("rows:2: ") && Contains(want));
}

TEST_CASE_METHOD(SubmitFolder, "another executable starts a batch, whose number is asked for only if used") {
    write("other", "");
    CHECK(arguments("queue\nexecutable = other\narguments = $(Cluster).$(Process)\nqueue 2") == " 71.0 71.1");
    CHECK(submission.batches.size() == 2);
    CHECK(ids_asked == 1);
}

TEST_CASE_METHOD(SubmitFolder, "jobs that do not differ are stored once") {
    const job::Batch batch = parse("executable = run\noutput = $(Cluster).out\nqueue 10000000").batches.at(0);
    CHECK(batch.count == 10'000'000);
    CHECK(batch.columns.empty());
}

TEST_CASE_METHOD(SubmitFolder, "an attribute comes and goes with its row") {
    read("request_gpus = $(n)\n+Tag = $(tag)\nqueue tag, n from (\n1\n$(Step) 2\n3\n)");
    CHECK(attribute(0, "RequestGPUs") == "absent");
    CHECK(attribute(1, "RequestGPUs") == "2");
    CHECK(attribute(2, "RequestGPUs") == "absent");
    CHECK(arguments("arguments = $(x)\nqueue 2 x in (\na s$(Step) b\n)") == "a a s0 s1 b b");
}

TEST_CASE_METHOD(SubmitFolder, "random macros are drawn for each job") {
    read("arguments = $RANDOM_INTEGER(1, 1000000000)\nqueue 2");
    CHECK(attribute(0, "Args") != attribute(1, "Args"));
}

TEST_CASE_METHOD(SubmitFolder, "an emptied command keeps the first job's value, with a warning") {
    CHECK(arguments("arguments = a\nqueue\narguments = b\nqueue\narguments =\nqueue\nargs = \"\"\nqueue") ==
          "a b a ");
    CHECK_THAT(warnings(), Contains("job.sub:6: arguments is empty"));
}
