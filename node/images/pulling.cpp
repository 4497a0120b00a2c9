// A pull: it claims its layers, so that no other node pulls them meanwhile, takes those that peers have, and
// gets the rest from the registry.

#include "node/images/images.hpp"

namespace grid::node {
namespace {

constexpr Millis claim_retry = 200ms;

void ignore(const Result<ClaimPull::Reply>& /*reply*/) {}

}  // namespace

void Images::pull(const RegistryAccess& access, const std::string& owner, const ImageOutline& outline,
                  const Then<ReadyImage>& then) {
    const auto pull = std::make_shared<Pull>(
        Pull{access, outline, {context_.random(), access.name.place(), owner, outline.layers}});
    pull->claim.digests.insert(pull->claim.digests.begin(), outline.digest);
    pull->then = [this, then, &over = pull->over, ticket = pull->claim.ticket](Result<ReadyImage> image) {
        over = true;
        context_.coordinator.ask(ClaimPull{ticket}, ignore);
        then(std::move(image));
    };
    claim(pull);
}

void Images::claim(const PullPtr& pull) {
    context_.coordinator.ask(pull->claim, [this, pull](Result<ClaimPull::Reply> reply) {
        if (!reply) return pull->then(reply.error());
        if (!reply->granted) return void(context_.timers.after(claim_retry, [this, pull] { claim(pull); }));
        pull->claim.renewal = true;
        keep_claim(pull);
        std::ranges::reverse(reply->sources);
        gather(pull, std::move(reply->sources));
    });
}

void Images::keep_claim(const PullPtr& pull) {
    context_.timers.after(ClaimPull::lasts / 5, [this, pull] {
        if (pull->over) return;
        context_.coordinator.ask(pull->claim, ignore);
        keep_claim(pull);
    });
}

// The next source is the last. One that fails leaves its layers to the registry.
void Images::gather(const PullPtr& pull, std::vector<store::Image> sources) {
    if (sources.empty()) return pull_rest(pull);
    const store::Image source = std::move(sources.back());
    sources.pop_back();
    if (source.digest != pull->outline.digest)
        return take_from(pull, source, [=, this](const Result<Done>&) { gather(pull, sources); });
    use(source, [=, this](Result<ReadyImage> image) {
        image ? finish(pull, std::move(*image)) : gather(pull, sources);
    });
}

void Images::take_from(const PullPtr& pull, const store::Image& source, const Then<Done>& then) {
    transfer_.open(source.files, or_fail(then, [=, this](const ManifestPtr& manifest) {
                       store::Manifest wanted;
                       for (const std::string& layer :
                            std::set(pull->outline.layers.begin(), pull->outline.layers.end())) {
                           const store::File* file = manifest->find(blob_path(layer));
                           if (file != nullptr && pull->present.manifest.find(file->path) == nullptr)
                               wanted.files.push_back(*file);
                       }
                       transfer_.fetch(
                           wanted.blobs(), source.files.holders, or_fail(then, [=](store::Blobs blobs) {
                               auto& files = pull->present.manifest.files;
                               files.insert(files.end(), wanted.files.begin(), wanted.files.end());
                               std::ranges::sort(files, {}, &store::File::path);
                               pull->present.blobs.merge(blobs);
                               then(Done{});
                           }));
                   }));
}

void Images::pull_rest(const PullPtr& pull) {
    RegistryAccess exact = pull->access;
    exact.name.version = '@' + pull->outline.digest;  // the tag may have moved on
    context_.log(fmt::format("pulls {}, with {} of its {} layers from the pool", pull->access.name.text(),
                             pull->present.manifest.files.size(), pull->outline.layers.size()));
    const auto work = [&tools = context_.environment.image_tools(), exact, present = pull->present] {
        return tools.pull(exact, present);
    };
    in_background(context_.environment, Threads::pulls, work, [this, pull](Result<NewImage> made) {
        if (!made) return pull->then(made.error());
        made->outline.digest = pull->outline.digest;  // the registry's, whatever format it was in
        finish(pull, adopt(std::move(*made), pull->present.blobs));
    });
}

// What took credentials is the owner's alone, or a registry that is down would open it to all. So is what a
// limited member pulled.
void Images::finish(const PullPtr& pull, ReadyImage image) {
    const store::Image entry{
        .name = pull->access.name.text(),
        .owner = pull->access.credentials.empty() && context_.view.roster().trusts(context_.self)
                     ? ""
                     : pull->claim.owner};
    publish(entry, image, [pull, image](const Result<Done>& published) mutable {
        if (!published)
            image.warning =
                "the pool does not keep the image for later batches: " + published.error().message;
        pull->then(std::move(image));
    });
}

}  // namespace grid::node
