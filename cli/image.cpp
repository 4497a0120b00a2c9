// grid image.

#include <filesystem>

#include "cli/credentials.hpp"
#include "cli/job_view.hpp"
#include "cli/json.hpp"
#include "cli/progress.hpp"
#include "cli/site_commands.hpp"
#include "cli/submission.hpp"
#include "cli/suggestions.hpp"
#include "cli/table.hpp"
#include "job/paths.hpp"
#include "node/api/folder.hpp"

namespace grid::cli {
namespace {

// "sha256:" and twelve digits, as Docker shows them.
constexpr std::size_t shown_digest_bytes = 19;

struct ImageOptions {
    std::string verb = "list", subject, name;
    bool json = false;
};

void list_images(api::Client& client, bool json) {
    const std::vector<api::Image> images = client.call(api::Images{}).images;
    if (json) return print_json(images);
    Table table({"IMAGE", "DIGEST", "SIZE", "FROM", "FOR", "USED", "KEPT ON"}, {"USED", "KEPT ON", "DIGEST"});
    for (const api::Image& image : images) {
        table.add({image.name, image.digest.substr(0, shown_digest_bytes), format_size(image.bytes),
                   image.imported ? "import" : "registry", image.owner.empty() ? "everyone" : image.owner,
                   date_text(image.used), join(image.holders, ",")});
    }
    print(table.take());
    if (images.empty()) say("the pool has no images; a job's is kept, and `grid image import FILE` adds one");
}

void add_image(api::Client& client, const api::AddImage& request, bool json) {
    api::AddImage::Reply added;
    {
        const ProgressBar erased_at_end;
        if (ProgressBar::can_show()) show_status("getting the image " + request.name);
        added = client.call(request);
    }
    warn(added.warning);
    json ? print_json(added) : print(fmt::format("The pool has {} as {}.\n", added.name, added.digest));
}

void import_image(api::Client& client, const ImageOptions& options) {
    const std::string path = job::resolve_path(current_folder(), options.subject);
    if (std::error_code missing; !std::filesystem::exists(path, missing)) {
        throw Error("there is no file " + path,
                    "name an OCI or `docker save` archive; `grid image pull NAME` gets one from a registry",
                    "not_found");
    }
    std::string name = options.name;
    if (name.empty()) {
        name = lower(job::base_name(path));
        for (const std::string_view ending : {".gz", ".tgz", ".tar"}) {
            if (name.ends_with(ending)) name.resize(name.size() - ending.size());
        }
    }
    job::ImageName::parse(name);
    InputFiles files;
    files.add({path, "archive"}, {});
    const std::string key = new_key();
    add_image(client, {name, path, key, send_files(client, files, key)}, options.json);
}

int run_image_command(const ImageOptions& options) {
    const std::string& verb = options.verb;
    const bool lists = verb == "list" || verb == "ls",
               known = lists || verb == "import" || verb == "pull" || verb == "rm";
    if (!known || lists != options.subject.empty() || (verb != "import" && !options.name.empty()))
        throw usage_error("image takes list, import FILE [NAME], pull NAME or rm NAME",
                          did_you_mean("grid image", verb, {"list", "ls", "import", "pull", "rm"})
                              .value_or("for example: grid image import python.tar lab/python:3.12"));
    api::Client client(api::node_folder());
    if (lists) {
        list_images(client, options.json);
    } else if (verb == "import") {
        import_image(client, options);
    } else if (verb == "pull") {
        add_image(client, {.name = options.subject, .credentials = credentials_for({{options.subject}})},
                  options.json);
    } else {
        const Done removed = client.call(api::RemoveImage{options.subject});
        options.json
            ? print_json(removed)
            : print(fmt::format("Removed {}; batches that use it keep their copy.\n", options.subject));
    }
    return 0;
}

}  // namespace

void add_image_command(Parser& parser) {
    Command<ImageOptions> command(parser, "image", "List the pool's container images, or add or remove one",
                                  "grid image import python.tar lab/python:3.12");
    command.json(command.state.json);
    command.text("VERB", "", "list (the default), import, pull or rm", command.state.verb);
    command.text("WHAT", "", "For import, an OCI or `docker save` archive; else an image's name",
                 command.state.subject);
    command.text("NAME", "", "What jobs will call an import; by default the file's name, less .tar",
                 command.state.name);
    command.on_run(run_image_command);
}

}  // namespace grid::cli
