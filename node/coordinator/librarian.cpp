#include "node/coordinator/librarian.hpp"

#include "job/image.hpp"

namespace grid::node {

void Librarian::answer(NodeId /*from*/, const FindImage& request, const Then<FindImage::Reply>& then) const {
    const job::ImageName wanted = job::ImageName::parse(request.name);
    const auto rank = [](const store::Image& image) {
        return std::tuple{image.imported, image.imported && !image.owner.empty(), image.used_at};
    };
    FindImage::Reply best;
    for (store::Image& image : store::read_images(state_)) {
        const bool is_it =
            image.name == request.name || (wanted.version == "@" + image.digest &&
                                           job::ImageName::parse(image.name).place() == wanted.place());
        if (is_it && image.is_for(request.owner) && (!best || rank(image) > rank(*best)))
            best = std::move(image);
    }
    then(std::move(best));
}

void Librarian::answer(NodeId /*from*/, const ListImages& request,
                       const Then<ListImages::Reply>& then) const {
    std::vector<store::Image> images = store::read_images(state_);
    std::erase_if(images, [&](const auto& image) {
        return !request.caller.admin && !image.is_for(request.caller.name);
    });
    for (store::Image& image : images) {
        image.layers.clear();
        image.files = {.holders = image.files.holders};
    }
    then(std::move(images));
}

void Librarian::answer(NodeId /*from*/, const ClaimPull& request, const Then<ClaimPull::Reply>& then) {
    auto own = pulls_.extract(request.ticket);
    std::erase_if(pulls_, [&](const auto& pull) { return pull.second.until < context_.now(); });
    if (request.digests.empty()) return then(ClaimPull::Reply{});
    std::set<std::string> missing(request.digests.begin(), request.digests.end());
    ClaimPull::Reply reply{.granted = true};
    if (request.renewal && own) {
        missing = std::move(own.mapped().digests);
    } else {
        reply.sources = take_sources(request, missing);
    }
    for (const auto& pull : pulls_) {
        const auto is_claimed = [&](const std::string& digest) {
            return pull.second.digests.contains(digest);
        };
        if (std::ranges::any_of(missing, is_claimed)) return then(ClaimPull::Reply{});
    }
    pulls_[request.ticket] = {std::move(missing), context_.now() + ClaimPull::lasts};
    then(std::move(reply));
}

// Whoever could read a manifest of a repository may have its layers, though another user pulled them.
std::vector<store::Image> Librarian::take_sources(const ClaimPull& request,
                                                  std::set<std::string>& missing) const {
    std::vector<store::Image> images = store::read_images(state_), sources;
    std::ranges::stable_partition(images,
                                  [&](const auto& image) { return image.digest == request.digests.front(); });
    for (store::Image& image : images) {
        const bool allowed =
            image.is_for(request.owner) ||
            (!image.imported && job::ImageName::parse(image.name).place() == request.repository);
        const auto is_up = [&](NodeId holder) { return context_.view.alive(holder); };
        if (!allowed || std::ranges::none_of(image.files.holders, is_up)) continue;
        std::size_t supplied = 0;
        for (const std::string& layer : image.layers) supplied += missing.erase(layer);
        if (supplied > 0) sources.push_back(std::move(image));
    }
    return sources;
}

void Librarian::check(const store::KnowImage& request) const {
    const store::Image& added = request.image;
    job::ImageName::parse(added.name);
    if (!added.imported || added.owner.empty()) return;
    std::uint64_t bytes = added.bytes;
    for (const store::Image& image : store::read_images(state_))
        bytes += image.imported && image.owner == added.owner && image.name != added.name ? image.bytes : 0;
    const std::uint64_t quota = context_.view.roster().settings.quota;
    if (bytes <= quota) return;
    throw Error{fmt::format("the images that {} has imported would take {}, and the quota is {}", added.owner,
                            format_size(bytes), format_size(quota)),
                "remove some with `grid image rm`, or ask for `grid config set quota SIZE`", "quota"};
}

}  // namespace grid::node
