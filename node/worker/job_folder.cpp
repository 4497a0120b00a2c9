#include "node/worker/job_folder.hpp"

#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/file.hpp"
#include "node/worker/likeness.hpp"

namespace grid::node {
namespace {

namespace fs = std::filesystem;

// For a million files with long names.
constexpr std::size_t max_likeness_bytes = 512 * mib;

void copy_blob(const std::string& source, const Fd& target, const store::File& file) {
    const Fd from = open_file(source, O_RDONLY);
    auto offset = static_cast<off_t>(file.slice ? file.slice->offset : 0);
    for (std::uint64_t size = file.size(); size > 0;) {
        const ssize_t copied = sendfile(target.get(), from.get(), &offset, size);
        if (copied == 0) errno = EIO;
        if (copied <= 0) throw os_error("copy " + file.path);
        size -= static_cast<std::uint64_t>(copied);
    }
}

void fill(const Fd& target, const store::File& file, const Setup& setup, const store::DiskBlobFiles& blobs) {
    if (file.blob) copy_blob(blobs.path(*setup.blobs.at(file.blob->id())), target, file);
    write_all(target, file.data, file.path);
}

Fd place(const std::string& path, const store::File& file, const Setup& setup,
         const store::DiskBlobFiles& blobs) {
    if (file.folder && mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) throw os_error("make " + path);
    Fd made = open_file(path, file.folder ? O_RDONLY | O_DIRECTORY : O_WRONLY | O_CREAT | O_EXCL);
    fill(made, file, setup, blobs);
    const mode_t mode = (file.mode & 0777U) | (file.folder ? S_IRWXU : S_IRUSR);
    if (fchown(made.get(), setup.launch.uid, setup.launch.gid) != 0 || fchmod(made.get(), mode) != 0)
        throw os_error("hand over " + path);
    return made;
}

// The job may have replaced an input with something of another kind.
void make_way(const fs::path& path, bool for_folder) {
    if (!for_folder || !fs::is_directory(path)) launcher::remove_folder(path);
}

Likeness likeness_of(const Setup& setup, const store::DiskBlobFiles& blobs, std::string_view saved_as) {
    const store::File* file = setup.checkpoint.find(Likeness::path_for(saved_as));
    if (file == nullptr) return {};
    if (!file->blob) return decode<Likeness>(file->data);
    return decode<Likeness>(read_file(blobs.path(*setup.blobs.at(file->blob->id())), max_likeness_bytes));
}

void place_saved(const Setup& setup, const store::DiskBlobFiles& blobs, std::string_view saved_as,
                 const std::string& root) {
    const Likeness likeness = likeness_of(setup, blobs, saved_as);
    if (saved_as == store::result_folder) likeness.remove_gone(root, setup.inputs);
    for (const store::File& file : setup.checkpoint.below(saved_as)) {
        if (!store::stays_inside(file.path))
            throw Error{"its checkpoint has a file outside the job's folder", "submit it again"};
        const fs::path name = file.path.substr(saved_as.size() + 1);
        fs::path folder = root;
        for (const fs::path& part : name.parent_path()) {
            folder /= part;
            if (fs::is_directory(folder)) continue;
            make_way(folder, true);
            place(folder, {.folder = true, .mode = 0755}, setup, blobs);
        }
        make_way(folder / name.filename(), file.folder);
        place(folder / name.filename(), file, setup, blobs);
    }
    // CRIU is root, and would follow a link.
    if (saved_as != saved_process) likeness.apply(root, setup.launch.uid, setup.launch.gid);
}

}  // namespace

timespec stamp_of(const Setup& setup, const store::File& input) {
    return {setup.stamp.count(), &input - setup.inputs.files.data()};
}

void place_inputs(const Setup& setup, const store::DiskBlobFiles& blobs, const std::string& job_folder) {
    for (const store::File& input : setup.inputs.files) {
        if (is_mounted(input)) continue;
        const std::array times{stamp_of(setup, input), stamp_of(setup, input)};
        const std::string path = job_folder + '/' + input.path;
        if (futimens(place(path, input, setup, blobs).get(), times.data()) != 0)
            throw os_error("hand over " + path);
    }
}

void place_checkpoint(const Setup& setup, const store::DiskBlobFiles& blobs,
                      const launcher::AttemptPaths& paths) {
    place_saved(setup, blobs, store::result_folder, paths.job);
    if (setup.launch.moving == launcher::Moving::arrives) {
        fs::create_directory(paths.process);
        for (const auto& [name, path] :
             {std::pair{saved_home, paths.home}, {saved_tmp, paths.tmp}, {saved_process, paths.process}})
            place_saved(setup, blobs, name, path);
    }
    for (const auto& [name, path] :
         {std::pair{store::result_stdout, paths.stdout_file}, {store::result_stderr, paths.stderr_file}}) {
        if (const store::File* log = setup.checkpoint.find(name))
            fill(open_file(path, O_WRONLY), *log, setup, blobs);
    }
}

}  // namespace grid::node
