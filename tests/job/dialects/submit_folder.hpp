#pragma once

#include <filesystem>
#include <fstream>

#include "job/dialects/htcondor.hpp"
#include "job/program.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/temp_folder.hpp"

namespace grid::test {

// A folder with a program, in which submit files are read. Their first line names that program.
struct SubmitFolder {
    TempFolder folder;
    job::Submission submission;
    std::vector<classad::Ad> jobs;
    int ids_asked = 0;

    SubmitFolder() { write("run", "#!/bin/sh\n"); }

    void write(const std::string& name, const std::string& text) const {
        std::filesystem::create_directories(std::filesystem::path(folder / name).parent_path());
        std::ofstream(folder / name, std::ios::binary) << text;
    }

    job::Submission parse(const std::string& text) {
        const auto batch_id = [&](std::size_t nth) {
            ++ids_asked;
            return 70 + nth;
        };
        return job::read_htcondor(text, "job.sub",
                                  {folder.path(), {{"LAB_A", "1"}, {"LAB_B", "x y"}}, 0, 1, batch_id});
    }

    void read(const std::string& text) {
        submission = parse("executable = run\n" + text);
        jobs.clear();
        for (const job::Batch& batch : submission.batches) {
            job::check_batch(batch);
            job::BatchReader reader(std::make_shared<job::Batch>(batch));
            for (job::Proc proc = 0; proc < batch.count; ++proc) jobs.push_back(reader.ad(1, proc));
        }
    }

    // Arguments between |, and jobs between spaces.
    std::string arguments(const std::string& text) {
        read(text);
        std::vector<std::string> each;
        each.reserve(jobs.size());
        for (const classad::Ad& ad : jobs) each.push_back(join(job::arguments_of(ad), "|"));
        return join(each, " ");
    }

    std::string attribute(std::size_t nth, std::string_view name) const {
        const classad::Expr* expr = jobs.at(nth).find(name);
        return expr == nullptr ? "absent" : expr->text();
    }

    std::string warnings() const { return join(submission.warnings, "\n"); }

    // Checks that there is a cure, and returns the message.
    std::string refusal(const std::string& text) {
        try {
            read(text);
        } catch (const Error& error) {
            CHECK_FALSE(error.cure.empty());
            return error.message + "; " + error.cure;
        }
        return "accepted";
    }
};

}  // namespace grid::test
