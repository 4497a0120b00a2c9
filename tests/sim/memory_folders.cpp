#include "tests/sim/memory_folders.hpp"

#include "base/error.hpp"
#include "node/home/steps.hpp"

namespace grid::sim {
namespace {

std::string_view folder_of(std::string_view path) { return path.substr(0, path.rfind('/')); }

}  // namespace

std::vector<std::uint64_t> MemoryFolders::apply(node::User /*user*/, const std::vector<node::Step>& steps) {
    measured_.clear();
    for (const node::Step& step : steps) {
        if (interrupts && interrupts(step)) throw Error{"the pretend disk failed", "", "system"};
        if (full &&
            (holds_alternative<node::step::Write>(step) || holds_alternative<node::step::Append>(step)))
            throw Error{"the pretend disk is full", "", "system"};
        std::visit([this](const auto& each) { take(each); }, step);
        if (after_step) after_step(step);
    }
    return measured_;
}

void MemoryFolders::take(const node::step::Write& step) {
    File& file = open(step.path, step.offset == 0);
    GRID_ASSERT(file.data.size() == step.offset);
    file.data += step.data;
}

void MemoryFolders::take(const node::step::Rename& step) {
    if (!names_.contains(step.from) && !names_.contains(step.to))
        throw Error{"the file is gone", "", "system"};
    if (!names_.contains(step.from)) return;
    rename(names_, unflushed_.emplace_back(Naming{step.from, step.to, names_.at(step.from)}));
}

void MemoryFolders::take(const node::step::Measure& step) {
    measured_.push_back(open(step.path).data.size());
}

void MemoryFolders::take(const node::step::Append& step) {
    std::string& log = open(step.path).data;
    log += node::unwritten_part(step.text, std::string_view(log).substr(std::min(step.size, log.size())));
}

void MemoryFolders::take(const node::step::Flush& step) {
    for (const std::string& path : step.paths) {
        if (const auto file = names_.find(path); file != names_.end()) {
            file->second->flushed = file->second->data.size();
            continue;
        }
        const auto is_inside = [&](const Naming& naming) { return folder_of(naming.to) == path; };
        for (const Naming& naming : unflushed_) {
            if (is_inside(naming)) rename(flushed_names_, naming);
        }
        std::erase_if(unflushed_, is_inside);
    }
}

MemoryFolders::File& MemoryFolders::open(const std::string& path, bool afresh) {
    if (afresh || !names_.contains(path))
        rename(names_, unflushed_.emplace_back(Naming{"", path, std::make_shared<File>()}));
    return *names_.at(path);
}

void MemoryFolders::rename(Names& names, const Naming& naming) {
    names.erase(naming.from);
    names[naming.to] = naming.file;
}

void MemoryFolders::lose_power(World& world) {
    unflushed_.resize(world.below(unflushed_.size() + 1));
    for (const Naming& naming : std::exchange(unflushed_, {})) rename(flushed_names_, naming);
    names_ = flushed_names_;
    for (const auto& [path, file] : names_) {
        const std::size_t at_risk = file->data.size() - file->flushed;
        file->flushed += path == shared_log ? at_risk * world.below(2) : world.below(at_risk + 1);
        file->data.resize(file->flushed);
    }
}

std::string_view MemoryFolders::read(const std::string& path) const {
    const auto file = names_.find(path);
    return file == names_.end() ? std::string_view() : file->second->data;
}

std::vector<std::string> MemoryFolders::list(const std::string& folder) const {
    std::vector<std::string> paths;
    for (const auto& file : names_) {
        if (folder_of(file.first) == folder) paths.push_back(file.first);
    }
    return paths;
}

}  // namespace grid::sim
