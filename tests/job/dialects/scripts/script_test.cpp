#include "job/dialects/scripts/script.hpp"

#include "base/error.hpp"
#include "job/program.hpp"
#include "tests/support/catch.hpp"

namespace grid::job::scripts {
namespace {

// In a pool whose largest machines have 8, 8, 4 and 4 cores.
Batch batch_for(const std::string& directives) {
    const std::string text = directives + "\ntrue\n";
    Wishes wishes{dialect_of(text)};
    read_script(text, "job", wishes);
    return batch_of(wishes, "job", {},
                    {.folder = "/home/ann",
                     .environment = {{"MINE", "1"}, {"SLURM_NTASKS", "9"}},
                     .user = "ann",
                     .batch_id = [] { return 7; },
                     .machine_cpus =
                         [] {
                             return std::vector<std::int64_t>{4, 8, 4, 8};
                         },
                     .find_element =
                         [](const ScriptId& id) {
                             return Selector{id.batch, 99};
                         }});
}

TEST_CASE("directives become attributes") {
    struct Row {
        const char *directives, *attribute, *source;
    };
    const auto row = GENERATE(values<Row>({
        {"#SBATCH -N 3", "GridTasks", "\"1,1,1\""},
        {"#SBATCH -N2-4 -n5", "GridTasks", "\"3,2\""},
        {"#SBATCH -N 4 -n 2", "GridNodes", "2"},
        {"#SBATCH -n 8", "GridTasks", "\"8\""},
        {"#SBATCH -n 12", "GridTasks", "\"6,6\""},
        {"#SBATCH -n 8 -c 2", "GridTasks", "\"4,4\""},
        {"#SBATCH --ntasks=7\n#SBATCH --ntasks-per-node=3", "GridTasks", "\"3,3,1\""},
        {"#SBATCH -w lab[1-2]", "GridNodes", "2"},
        {"#SBATCH --ntasks-per-n 2 --cpus-per-task 3 --mem-per-cpu=1G", "RequestMemory", "6144"},
        {"#SBATCH --mem=4gb", "RequestMemory", "4096"},
        {"#SBATCH --gres=gpu:rtx_5090:2", "RequestGPUs", "2"},
        {"#SBATCH --gres=gpu:a100", "RequestGPUs", "1"},
        {"#SBATCH -N 2 --gpus=3", "RequestGPUs", "2"},
        {"#SBATCH -t 2:00", "AllowedExecuteDuration", "120"},
        {"#SBATCH -t 90", "AllowedExecuteDuration", "5400"},
        {"#SBATCH -t 1:02:03", "AllowedExecuteDuration", "3723"},
        {"#SBATCH -t 1-2", "AllowedExecuteDuration", "93600"},
        {"#SBATCH -t 1-0:1:2", "AllowedExecuteDuration", "86462"},
        {"#SBATCH -J 'two # words' # no part of it", "JobBatchName", "\"two # words\""},
        {"#SBATCH -J x -o %x-%u-%3j-%%.log", "Out", "\"x-ann-007-%.log\""},
        {"#SBATCH -a 3,5-9:2%2", "GridMaxRunning", "2"},
        {"#SBATCH -a 3,5-9:2", "Out", "\"slurm-7_3.out\""},
        {"#SBATCH -d afterok:3:4_1,afterany:5", "GridAfter", "\"3,4.99\""},
        {"#SBATCH -D ../bob", "Iwd", "\"/home/bob\""},
        {"\t#sbatch\t-N 2", "GridNodes", "2"},
        {"#SBATCH -N 2\n##SBATCH -N 3\necho\n#SBATCH -N 4", "GridNodes", "2"},
        {"#BSUB -n 7 -R \"span[ptile=3]\"", "GridTasks", "\"3,3,1\""},
        {"#BSUB -n 12 -R span[hosts=1]", "RequestCpus", "12"},
        {"#BSUB -n4 -R 'rusage[mem=1GB/task]'", "RequestMemory", "4096"},
        {"#BSUB -R rusage[mem=500] -M 2GB", "RequestMemory", "2048"},
        {"#BSUB -gpu \"num=2:mode=exclusive_process\"", "RequestGPUs", "2"},
        {"#BSUB -W 2:00", "AllowedExecuteDuration", "7200"},
        {"#BSUB -J a[2-3] -o %J.%I", "Err", "\"7.2\""},
        {"#BSUB -w 'done(3) && ended(4[1])'", "GridAfterAny", "\"4.99\""},
    }));
    CAPTURE(row.directives);
    CHECK(BatchReader(std::make_shared<Batch>(batch_for(row.directives))).attributes(0)[row.attribute] ==
          row.source);
}

TEST_CASE("a wrong directive is named with its line") {
    struct Row {
        const char *directives, *words;
    };
    const auto row = GENERATE(values<Row>({
        {"#!/bin/sh\n#SBATCH --bogus=1", "job:2: there is no option --bogus"},
        {"#SBATCH -Y", "job:1: there is no option -Y"},
        {"#SBATCH --nodes", "job:1: --nodes needs a value"},
        {"#SBATCH -N $N", "job:1: -N: \"$N\" is not a whole number"},
        {"#SBATCH -N 2\n#SBATCH –J x", "is not an option"},
        {"#SBATCH -J two words", "`words` is not an option"},
        {"#SBATCH -J 'open", "job:1: a quote is never closed"},
        {"#SBATCH -t 2h", "not a length of time"},
        {"#SBATCH -t 1-2-3", "job:1: -t:"},
        {"#SBATCH -a 0-9999999", "more than 1000000 jobs"},
        {"#SBATCH -a 9-1", "job:1: -a:"},
        {"#SBATCH -d afternotok:3", "cannot wait for"},
        {"#SBATCH --gres=license:1", "no resource"},
        {"#SBATCH -C 'a&'", "not a list of features"},
        {"#SBATCH -N 2 -n 9 --ntasks-per-node 2", "do not fit"},
        {"#SBATCH -n 99999", "the limit is 256"},
        {"#BSUB -nodes 2", "job:1: there is no option -nodes"},
        {"#BSUB -w 'done(a) || done(b)'", "cannot wait for"},
        {"#BSUB -J a[1-", "never closed"},
    }));
    CHECK_THROWS_WITH(batch_for(row.directives), Catch::Contains(row.words));
}

TEST_CASE("an unknown option brings a suggestion only if that is near") {
    const auto [directive, cure] = GENERATE(table<std::string, std::string>({
        {"#SBATCH --tiem=5", "did you mean --time?"},
        {"#SBATCH --parttion=a", "did you mean --partition?"},
        {"#SBATCH --name=a", "remove it; --help lists the options that grid knows"},
    }));
    CAPTURE(directive);
    std::string said;
    try {
        batch_for(directive);
    } catch (const Error& error) {
        said = error.cure;
    }
    CHECK(said == cure);
}

TEST_CASE("a script gets the user's variables, but not those of a job around the command") {
    const auto variables = [](const char* directives) {
        return environment_of(BatchReader(std::make_shared<Batch>(batch_for(directives))).ad(7, 0));
    };
    CHECK(variables("#SBATCH -J a").at("MINE") == "1");
    CHECK_FALSE(variables("#SBATCH -J a").contains("SLURM_NTASKS"));
    CHECK_FALSE(variables("#SBATCH --export=A=b").contains("MINE"));
    CHECK(variables("#SBATCH --export=ALL,A=b").at("A") == "b");
}

TEST_CASE("a submit file with a directive for a comment is still a submit file") {
    CHECK(dialect_of("#SBATCH -N 2\nexecutable = a\nqueue 3\n") == ScriptDialect::none);
    CHECK(dialect_of("#BSUB -n 2\nqueue=long\n./a\n") == ScriptDialect::lsf);
}

}  // namespace
}  // namespace grid::job::scripts
