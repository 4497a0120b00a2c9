#include "node/images/images.hpp"

#include "node/coordinator/requests.hpp"

namespace grid::node {
namespace {

constexpr Millis use_noted_every = 24h, set_aside_for = 1min;
constexpr std::size_t max_credentials_bytes = 16 * kib;

}  // namespace

RegistryAccess Images::access_to(const job::ImageName& name, const api::Credentials& credentials) const {
    const store::Roster& roster = context_.view.roster();
    RegistryAccess access{name};
    if (const auto given = credentials.find(name.registry); given != credentials.end())
        access.credentials = given->second;
    if (access.credentials.size() > max_credentials_bytes)
        throw Error{fmt::format("the credentials for {} are too long", name.registry), "log in again",
                    "too_large"};
    access.insecure =
        std::ranges::any_of(roster.settings.insecure_registries, [&](const std::string& listed) {
            return name.registry == listed || name.registry.starts_with(listed + ':');
        });
    for (const auto& [id, member] : roster.members) {
        const std::string& address = member.contact.address;
        access.members.insert(access.members.end(), {member.name, address.substr(0, address.rfind(':'))});
    }
    return access;
}

void Images::resolve(const job::ImageName& name, const std::string& owner,
                     const api::Credentials& credentials, const Then<ReadyImage>& then) {
    const RegistryAccess access = access_to(name, credentials);
    context_.coordinator.ask(
        FindImage{name.text(), owner}, or_fail(then, [=, this](const FindImage::Reply& known) {
            if (!known || (!known->imported && !name.is_digest())) return consult(access, owner, known, then);
            use(*known, [=, this](Result<ReadyImage> image) {
                if (image) return then(std::move(image));
                if (!known->imported) return consult(access, owner, std::nullopt, then);
                then(Error{
                    fmt::format("cannot get the imported image {}: {}", known->name, image.error().message),
                    "start the machines that `grid image` names for it, or import it again",
                    image.error().code});
            });
        }));
}

void Images::set_aside(const std::string& owner, const std::string& key, const job::ImageName& name,
                       ReadyImage image) {
    const std::array<std::string, 3> place{owner, key, name.text()};
    set_aside_[place] = std::move(image);
    context_.timers.after(set_aside_for, [this, place] { set_aside_.erase(place); });
}

std::optional<ReadyImage> Images::take(const std::string& owner, const std::string& key,
                                       const job::ImageName& name) {
    auto found = set_aside_.extract({owner, key, name.text()});
    return found ? std::optional(std::move(found.mapped())) : std::nullopt;
}

void Images::consult(const RegistryAccess& access, const std::string& owner,
                     const std::optional<store::Image>& known, const Then<ReadyImage>& then) {
    const auto ask = [&tools = context_.environment.image_tools(), access,
                      digest = known ? known->digest : ""] { return tools.inspect(access, digest); };
    const auto make_do = [=, this](const Error& error) {
        if (!known || error.code != registry_down) return then(error);
        use(*known, [=](Result<ReadyImage> image) {
            if (!image) return then(error);
            image->warning = fmt::format("{}; the pool's copy is used, which may be out of date ({})",
                                         error.message, known->digest);
            then(std::move(image));
        });
    };
    in_background(context_.environment, Threads::registries, ask,
                  or_fail(make_do, [=, this](const ImageOutline& outline) {
                      if (!known || known->digest != outline.digest)
                          return pull(access, owner, outline, or_fail(make_do, then));
                      use(*known, [=, this](Result<ReadyImage> image) {
                          image ? then(std::move(image)) : consult(access, owner, std::nullopt, then);
                      });
                  }));
}

void Images::use(const store::Image& known, const Then<ReadyImage>& then) {
    transfer_.open(known.files, or_fail(then, [=, this](const ManifestPtr& manifest) {
                       transfer_.fetch(
                           manifest->blobs(), known.files.holders,
                           or_fail(then, [=, this](store::Blobs blobs) {
                               if (context_.environment.wall() - known.used_at > use_noted_every)
                                   context_.coordinator.ask(Propose{store::KnowImage{known}},
                                                            [](const Result<Propose::Reply>&) {});
                               then(ReadyImage{{known.digest, known.layers}, {*manifest, std::move(blobs)}});
                           }));
                   }));
}

ReadyImage Images::adopt(NewImage made, const store::Blobs& given) {
    ReadyImage image{std::move(made.outline), {std::move(made.manifest), cache_.adopt(made.blobs)}};
    image.files.blobs.insert(given.begin(), given.end());
    return image;
}

void Images::convert(const store::NewFiles& uploaded, const std::string& path, const Then<ReadyImage>& then) {
    ImageFiles archive{uploaded.set.manifest};
    auto& files = archive.manifest.files;
    for (store::File& file : files) file.path.replace(0, path.size(), "archive");
    std::ranges::stable_sort(files, {}, &store::File::path);
    files.erase(std::ranges::unique(files, {}, &store::File::path).begin(), files.end());
    if (archive.manifest.find("archive") == nullptr)
        return then(
            Error{fmt::format("the image {} was not uploaded", printable(path)), "send it with the request"});
    for (const store::NewBlob& blob : uploaded.blobs) archive.blobs[blob.blob.id()] = blob.file;
    const auto work = [&tools = context_.environment.image_tools(), archive, path] {
        return tools.convert(archive, path);
    };
    in_background(context_.environment, Threads::unpacking, work,
                  or_fail(then, [this, then](NewImage made) { then(adopt(std::move(made), {})); }));
}

// Only the log can number its pin, so it is known a moment before it is safe. One that is lost in that moment
// is pulled again, or its import has not been answered.
void Images::publish(store::Image entry, const ReadyImage& image, const Then<Done>& then) {
    entry.request = context_.random();
    entry.digest = image.outline.digest;
    entry.layers = image.outline.layers;
    for (const store::File& file : image.files.manifest.files) entry.bytes += file.size();
    const auto list = [&files = context_.environment.blob_files(), manifest = image.files.manifest] {
        store::ManifestWriter writer(files, manifest.files.size());
        for (const store::File& file : manifest.files) writer.add_known(file);
        return writer.finish();
    };
    in_background(
        context_.environment, Threads::files, list,
        or_fail(then, [this, then, entry, blobs = image.files.blobs](const store::NewFiles& listed) mutable {
            blobs.merge(cache_.adopt(listed.blobs));
            entry.files = listed.set;
            entry.files.holders = {context_.self};
            context_.coordinator.ask(
                Propose{store::KnowImage{entry}}, or_fail(then, [=, this](const Propose::Reply& known) {
                    copy(store::image_pin(static_cast<std::uint32_t>(known.answer)), entry.files,
                         [then, blobs](const Result<Done>& copied) { then(copied); });
                }));
        }));
}

void Images::copy(store::PinId pin, const store::FileSet& files, const Then<Done>& then) {
    keeper_.secure(pin, files, no_node, or_fail(then, [this, pin, then](const store::FileSet& safe) {
                       if (safe.holders.size() < 2) return then(Done{});
                       context_.coordinator.ask(
                           Propose{store::AddHolder{pin, safe.holders.back()}},
                           or_fail(then, [then](const Propose::Reply&) { then(Done{}); }));
                   }));
}

}  // namespace grid::node
