#pragma once

#include "node/context.hpp"
#include "node/images/requests.hpp"

namespace grid::node {

// The coordinator's side of images: which are known, and who pulls what.
class Librarian {
public:
    Librarian(Context& context, const store::Table& state) : context_(context), state_(state) {}

    void answer(NodeId from, const FindImage& request, const Then<FindImage::Reply>& then) const;
    void answer(NodeId from, const ListImages& request, const Then<ListImages::Reply>& then) const;
    void answer(NodeId from, const ClaimPull& request, const Then<ClaimPull::Reply>& then);
    // Throws Error.
    void check(const store::KnowImage& request) const;

private:
    struct Pull {
        std::set<std::string> digests;
        Millis until{};
    };

    // Takes the layers that they have out of `missing`.
    std::vector<store::Image> take_sources(const ClaimPull& request, std::set<std::string>& missing) const;

    Context& context_;
    const store::Table& state_;
    std::map<std::uint64_t, Pull> pulls_;  // by ticket
};

}  // namespace grid::node
