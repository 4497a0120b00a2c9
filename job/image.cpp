#include "job/image.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "base/error.hpp"
#include "job/paths.hpp"
#include "job/program.hpp"
#include "job/runs.hpp"

namespace grid::job {
namespace {

constexpr std::string_view default_registry = "docker.io";
constexpr std::string_view digits = "0123456789", small_letters = "abcdefghijklmnopqrstuvwxyz";
constexpr std::size_t max_image_name_bytes = 400, max_tag_bytes = 128, sha256_digits = 64;

bool is_made_of(std::string_view text, std::string_view letters, std::string_view others) {
    return !text.empty() &&
           text.find_first_not_of(fmt::format("{}{}{}", digits, letters, others)) == text.npos;
}

bool looks_like_file(std::string_view text) {
    constexpr std::array endings{".tar", ".tar.gz", ".tgz"};
    return text.starts_with('/') || text.starts_with('.') ||
           std::ranges::any_of(endings, [&](const char* ending) { return text.ends_with(ending); });
}

Error not_runnable(const std::string& image) {
    return {fmt::format("grid cannot run the image {}", printable(image)),
            "name one in a registry, or send an OCI or `docker save` archive with the job; Apptainer's "
            "images and unpacked folders are not supported"};
}

}  // namespace

bool is_digest(std::string_view text) {
    constexpr std::string_view kind = "sha256:";
    return text.starts_with(kind) && text.size() == kind.size() + sha256_digits &&
           is_made_of(text.substr(kind.size()), "abcdef", "");
}

ImageName ImageName::parse(std::string_view text) {
    const std::string shown = printable(text.substr(0, max_image_name_bytes));
    const auto require = [&](bool holds, const char* cure) {
        if (!holds) throw Error{fmt::format("\"{}\" is not the name of an image", shown), cure};
    };
    require(text.size() <= max_image_name_bytes, "shorten it");
    require(!looks_like_file(text),
            "if it is an archive, there is no such file, or it is given as docker_image instead of "
            "container_image");
    if (text.starts_with("docker://")) text.remove_prefix(text.find("//") + 2);
    require(!is_url(text), "write HOST:PORT/NAME:TAG, with no scheme but docker://");

    ImageName name{std::string(default_registry), "", ":latest"};
    const std::string first = lower(text.substr(0, text.find('/')));
    if (first.size() < text.size() && (first.find_first_of(".:") != first.npos || first == "localhost")) {
        const auto port = first.ends_with(']') ? first.npos : first.rfind(':');
        require(is_made_of(first, small_letters, ".-_:[]") &&
                    (port == first.npos || is_made_of(first.substr(port + 1), "", "")),
                "check the registry's host and port");
        if (first != "index.docker.io") name.registry = first;
        text.remove_prefix(first.size() + 1);
    }
    name.repository = text.substr(0, text.find_first_of(":@"));
    require(is_made_of(name.repository, small_letters, "._-/") &&
                normal_path(name.repository) == name.repository && stays_inside(name.repository),
            "write [HOST:PORT/]GROUP/NAME[:TAG], with the group and name in lower case");
    if (const auto at = text.find('@'); at != text.npos) {
        require(job::is_digest(text.substr(at + 1)), "a digest is sha256: and 64 hexadecimal digits");
        name.version = text.substr(at);
    } else if (name.repository.size() < text.size()) {
        name.version = text.substr(name.repository.size());
        require(is_made_of(lower(name.version.substr(1)), small_letters, "._-"),
                "a tag has letters, digits, dots, dashes and underscores");
    }
    if (name.registry == default_registry && name.repository.find('/') == std::string::npos)
        name.repository.insert(0, "library/");
    return name;
}

void ImageName::check_for_registry() const {
    const std::string tag = version.substr(1);
    if (is_digest() || (tag.size() <= max_tag_bytes && tag[0] != '.' && tag[0] != '-')) return;
    throw Error{
        fmt::format("no registry can have the image {}", text()),
        fmt::format("a tag there has up to {} characters, and starts with no dot or dash", max_tag_bytes)};
}

std::optional<ImageChoice> image_of(const classad::Ad& ad) {
    const std::string name = image_name_of(ad);
    if (name.empty()) return std::nullopt;
    if (name.ends_with(".sif") || name.starts_with("oras://")) throw not_runnable(name);
    if (!classad::evaluate_attribute("WantSandboxImage", ad).is_true()) {
        ImageName::parse(name);
        return ImageChoice{name};
    }
    for (const Input& input : inputs_of(ad).files) {
        if (input.is_image) return ImageChoice{name, input.source};
    }
    throw not_runnable(name);
}

std::vector<ImageChoice> images_of(BatchReader& jobs) {
    if (!has_attribute(jobs.batch(), "ContainerImage") && !has_attribute(jobs.batch(), "DockerImage"))
        return {};
    std::vector<std::string_view> names{"ContainerImage", "DockerImage", "WantSandboxImage"};
    if (has_attribute(jobs.batch(), "WantSandboxImage")) names.insert(names.end(), {"Iwd", "TransferInput"});
    std::set<ImageChoice> images;
    for_each_run(jobs, 0, names, [&](const classad::Ad& ad, Proc /*first*/, Proc /*count*/) {
        if (auto image = image_of(ad)) images.insert(std::move(*image));
        if (images.size() <= max_batch_images) return;
        throw Error{fmt::format("the batch has more than {} images", max_batch_images), "split it",
                    "too_large"};
    });
    return {images.begin(), images.end()};
}

}  // namespace grid::job
