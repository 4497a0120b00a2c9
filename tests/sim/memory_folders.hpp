#pragma once

#include <memory>

#include "node/home/folders.hpp"
#include "tests/sim/world.hpp"

namespace grid::sim {

// Users' files on one machine. Content is durable once its file is flushed, and a name once its folder is.
class MemoryFolders final : public node::Folders {
public:
    std::vector<std::uint64_t> apply(node::User user, const std::vector<node::Step>& steps) override;
    void lose_power(World& world);

    // Empty if there is no such file.
    std::string_view read(const std::string& path) const;
    // The paths of the files in a folder, in order.
    std::vector<std::string> list(const std::string& folder) const;

    // Asked before each step. If it says yes, the step fails.
    std::function<bool(const node::Step&)> interrupts;
    std::function<void(const node::Step&)> after_step;
    bool full = false;  // no file can grow

    // Several batches write to this one. A power cut tears no append to it, because another batch's entries
    // could then follow half an entry, which no replay can take back.
    static constexpr const char* shared_log = "/home/all.log";

private:
    struct File {
        std::string data;  // only ever grows
        std::size_t flushed = 0;
    };
    using Names = std::map<std::string, std::shared_ptr<File>>;
    struct Naming {
        std::string from, to;  // `from` is empty for a new file
        std::shared_ptr<File> file;
    };

    void take(const node::step::MakeFolder& /*step*/) {}
    void take(const node::step::CheckPlace& /*step*/) {}
    void take(const node::step::Write& step);
    void take(const node::step::Rename& step);
    void take(const node::step::Measure& step);
    void take(const node::step::Append& step);
    void take(const node::step::Flush& step);
    File& open(const std::string& path, bool afresh = false);
    static void rename(Names& names, const Naming& naming);

    Names names_, flushed_names_;
    std::vector<Naming> unflushed_;
    std::vector<std::uint64_t> measured_;
};

}  // namespace grid::sim
