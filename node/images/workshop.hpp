#pragma once

#include "node/images/tools.hpp"
#include "node/launcher/folder.hpp"
#include "node/launcher/launch.hpp"

namespace grid::node {

// Where the node looks for skopeo and umoci. Empty if it is not there.
std::string find_tool(const std::string& name);

// A sandbox in which those work on an image. Images come from users, so the tools get no more rights than a
// job. The functions block, and throw Error.
class Workshop {
public:
    struct Result {
        std::string output;
        std::string failure;  // empty if it succeeded
    };

    // Its folder is a new one under `parent`, and goes with it.
    Workshop(const std::string& parent, const std::string& node_folder, const store::DiskBlobFiles& blobs);
    Workshop(const Workshop&) = delete;
    ~Workshop();

    // Paths are relative to the tools' working folder.
    void place(const ImageFiles& files);
    void write(const std::string& path, std::string_view content);
    // It also fails if it writes nothing for `stall_limit`.
    Result run(std::vector<std::string> argv, Millis time_limit, Millis stall_limit = Millis::max());
    // The host's path for something that a tool has made. No link leads there.
    std::string made(const std::string& path) const;
    // For the node's own files.
    const std::string& folder() const { return folder_; }

private:
    void make_folders(const std::string& path);

    std::string folder_;
    const store::DiskBlobFiles& blobs_;
    launcher::Launch launch_;
    launcher::AttemptPaths paths_;
};

}  // namespace grid::node
