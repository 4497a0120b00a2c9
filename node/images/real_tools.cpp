#include "node/images/real_tools.hpp"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netdb.h>

#include <filesystem>

#include "base/codec.hpp"
#include "base/file.hpp"
#include "node/images/oci.hpp"
#include "node/images/workshop.hpp"

namespace grid::node {
namespace {

using Words = std::vector<std::string>;

// A submit waits this long before it makes do with an image that the pool knows.
constexpr Millis patience_when_known = 8s, patience = 1min;
constexpr Millis longest_work = 2h, longest_stall = 20s;
constexpr int pull_tries = 3;
constexpr std::size_t max_document_bytes = 4 * mib, max_recipe_bytes = 256 * kib;
constexpr const char* layout_image = "layout:image";

bool mentions(const std::string& text, std::initializer_list<const char*> signs) {
    return std::ranges::any_of(signs, [&](const char* sign) { return text.find(sign) != std::string::npos; });
}

std::string host_of(const std::string& registry) {
    return registry.starts_with('[') ? registry.substr(1, registry.find(']') - 1)
                                     : registry.substr(0, registry.find(':'));
}

// The pool trusts its own machines already.
bool is_on_member(const RegistryAccess& access) {
    const std::string host = host_of(access.name.registry);
    const auto is_member = [&](const std::string& name) {
        return std::ranges::any_of(access.members,
                                   [&](const auto& member) { return same_ignoring_case(member, name); });
    };
    if (host == "::1" || is_member(host)) return true;
    const addrinfo wanted{.ai_family = AF_INET};
    addrinfo* first = nullptr;
    if (getaddrinfo(host.c_str(), nullptr, &wanted, &first) != 0) return false;
    std::array<char, INET_ADDRSTRLEN> text{};
    inet_ntop(AF_INET, &reinterpret_cast<sockaddr_in*>(first->ai_addr)->sin_addr, text.data(), text.size());
    freeaddrinfo(first);
    const std::string address = text.data();
    return address.starts_with("127.") || is_member(address);
}

Error registry_error(const RegistryAccess& access, const std::string& failure) {
    const std::string name = access.name.text(), &registry = access.name.registry;
    if (mentions(failure, {"HTTP response to HTTPS client", "x509: "})) {
        return {fmt::format("the registry {} {}, and is on no member of the pool", registry,
                            mentions(failure, {"x509: "}) ? "has no certificate that this machine trusts"
                                                          : "speaks plain HTTP"),
                fmt::format("to trust it, an administrator types `grid config set insecure_registries {}`",
                            registry),
                "denied"};
    }
    if (mentions(failure,
                 {"manifest unknown", "name unknown", "StatusCode: 404", "404 (Not Found)", "not found"}))
        return {fmt::format("the registry has no image {}", name), "check its name and its tag", "not_found"};
    if (mentions(failure, {"unauthorized", "authentication required", "denied", "invalid username"})) {
        return {
            fmt::format("the registry refuses {}: it is private, or does not exist", name),
            fmt::format("check its name, or log in{} with `skopeo login --authfile ~/.docker/config.json {}`",
                        access.credentials.empty() ? "" : " again", registry),
            "denied"};
    }
    return {fmt::format("cannot get {}: {}", name, failure),
            "check the registry, or add the image from an archive with `grid image import`", registry_down};
}

Words copy_command(const Words& options, const std::string& source) {
    // umoci reads no other compression.
    Words words{"skopeo",
                "--insecure-policy",
                "--tmpdir=/tmp",
                "copy",
                "--quiet",
                "--remove-signatures",
                "--dest-compress-format=gzip"};
    words.insert(words.end(), options.begin(), options.end());
    words.insert(words.end(), {source, fmt::format("oci:{}", layout_image)});
    return words;
}

// Returns whether to verify TLS.
bool let_in(Workshop& workshop, const RegistryAccess& access) {
    workshop.write("auth.json", auth_file(access.name.registry, access.credentials));
    return !access.insecure && !is_on_member(access);
}

}  // namespace

ImageOutline RealImageTools::inspect(const RegistryAccess& access, const std::string& known) {
    access.name.check_for_registry();
    Workshop workshop(cache_.scratch_folder(), node_folder_, blobs_);
    const bool verify = let_in(workshop, access);
    const auto document = [&](const std::string& version) {
        Workshop::Result result = workshop.run(
            {"skopeo", "inspect", "--raw", "--authfile=auth.json", fmt::format("--tls-verify={}", verify),
             fmt::format("docker://{}{}", access.name.place(), version)},
            known.empty() ? patience : patience_when_known);
        if (!result.failure.empty()) throw registry_error(access, result.failure);
        // skopeo does not check a raw manifest.
        if (version.starts_with('@') && version != '@' + digest_of_document(result.output)) {
            throw Error{fmt::format("the registry's manifest for {}{} does not have that digest",
                                    access.name.place(), version),
                        "check the registry, and any proxy on the way to it", registry_down};
        }
        return std::move(result.output);
    };
    const std::string first = document(access.name.version), digest = digest_of_document(first);
    if (digest == known) return {digest};
    const std::optional<std::string> own = own_platforms_manifest(first);
    return {digest, layers_in(own ? document('@' + *own) : first)};
}

NewImage RealImageTools::pull(const RegistryAccess& access, const ImageFiles& present) {
    Workshop workshop(cache_.scratch_folder(), node_folder_, blobs_);
    workshop.place(present);
    const Words command = copy_command(
        {"--src-authfile=auth.json", fmt::format("--src-tls-verify={}", let_in(workshop, access))},
        "docker://" + access.name.text());
    // skopeo checks each layer against its digest, and keeps the sound ones for the next try.
    for (int tried = 1;; ++tried) {
        const std::string failure = workshop.run(command, longest_work, longest_stall).failure;
        if (failure.empty()) return collect(workshop, present.manifest);
        const bool corrupt =
            mentions(failure, {"did not match", "mismatch", "unexpected EOF", "connection reset"});
        if (!corrupt) throw registry_error(access, failure);
        if (tried < pull_tries) continue;
        throw Error{
            fmt::format("a layer of {} came corrupt {} times: {}", access.name.place(), tried, failure),
            "push the image to the registry again", registry_down};
    }
}

NewImage RealImageTools::convert(const ImageFiles& archive, const std::string& shown_as) {
    Workshop workshop(cache_.scratch_folder(), node_folder_, blobs_);
    workshop.place(archive);
    // skopeo reads no compressed `docker save` archive, and needs root for some OCI ones.
    const char* unwrap = "gzip -dc < archive > plain || ln -sf archive plain";
    using Ways = std::vector<std::pair<Words, std::string>>;
    const Ways ways =
        archive.manifest.find("archive")->folder
            ? Ways{{Words{"true"}, "oci:archive"}}
            : Ways{{{"sh", "-c", unwrap}, "docker-archive:plain"},
                   {{"tar", "--extract", "--file=archive", "--one-top-level=untarred"}, "oci:untarred"}};
    std::vector<std::string> failures;
    for (const auto& [preparation, source] : ways) {
        std::string failure = workshop.run(preparation, longest_work).failure;
        if (failure.empty()) failure = workshop.run(copy_command({}, source), longest_work).failure;
        if (failure.empty()) return collect(workshop, {});
        failures.push_back(fmt::format("as {}: {}", source.substr(0, source.find(':')), failure));
    }
    throw Error{
        fmt::format("{} is not an image that grid can read ({})", printable(shown_as), join(failures, "; ")),
        "make an archive of one image, with `docker save -o FILE IMAGE` or `skopeo copy ... "
        "oci-archive:FILE`"};
}

NewImage RealImageTools::collect(const Workshop& workshop, const store::Manifest& present) {
    LayoutFacts facts = read_layout(
        [&](const std::string& path) { return read_file(workshop.made(path), max_document_bytes); });
    store::ManifestWriter writer(blobs_, facts.paths.size());
    for (const std::string& path : facts.paths) {
        if (const store::File* known = present.find(path)) {
            writer.add_known(*known);
            continue;
        }
        const Fd file = open_file(workshop.made(path), O_RDONLY);
        writer.begin_file(path, 0644);
        for (std::string piece; !(piece = read_up_to(file, store::chunk_bytes, path)).empty();)
            writer.append(piece);
        writer.end_file();
    }
    store::NewFiles files = writer.take(layout_folder);
    store::Manifest& manifest = files.set.manifest;
    facts.recipe.id = to_hex(bytes_of(hash_of(encode(manifest))));
    const std::string recipe = encode(facts.recipe);
    if (recipe.size() > max_recipe_bytes)
        throw Error{"the image's environment and command take more than " + format_size(max_recipe_bytes),
                    "shorten them", "too_large"};
    manifest.files.push_back({.path = std::string(recipe_file), .data = recipe});
    return {std::move(facts.outline), std::move(manifest), std::move(files.blobs)};
}

HeldImage RealImageTools::unpack(const std::string& id, const ImageFiles& image) {
    trim();
    Workshop workshop(cache_.scratch_folder(), node_folder_, blobs_);
    workshop.place(image);
    const std::string failure =
        workshop.run({"umoci", "raw", "unpack", "--rootless", "--image", layout_image, "root"}, longest_work)
            .failure;
    if (!failure.empty()) throw Error{"cannot unpack the image: " + failure, "build it again"};
    return cache_.add(id, workshop.made("root"), workshop.folder() + "/staging");
}

void RealImageTools::trim() {
    const std::filesystem::space_info disk = std::filesystem::space(node_folder_);
    cache_.trim(disk.available < 2 * store::disk_reserve(disk.capacity) ? 0 : limit_bytes_.load());
}

}  // namespace grid::node
