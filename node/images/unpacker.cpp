#include "node/images/unpacker.hpp"

namespace grid::node {

void Unpacker::obtain(const Source& source, Then<HeldImage> then) {
    if (HeldImage held = context_.environment.image_tools().hold(source.id)) return then(std::move(held));
    auto& waiters = waiting_[source.id];
    waiters.push_back(std::move(then));
    if (waiters.size() == 1) fetch_and_unpack(source, false);
}

void Unpacker::fetch_and_unpack(const Source& source, bool again) {
    const store::Manifest files = files_under(*source.inputs, source.folder);
    const auto failed = [this, id = source.id](const Error& error) { conclude(id, error); };
    transfer_.fetch(files.blobs(), source.holders,
                    or_fail(failed,
                            [=, this](const store::Blobs& blobs) {
                                const auto work = [&tools = context_.environment.image_tools(),
                                                   id = source.id, image = ImageFiles{files, blobs}] {
                                    return tools.unpack(id, image);
                                };
                                in_background(context_.environment, Threads::unpacking, work,
                                              [=, this](const Result<HeldImage>& result) {
                                                  if (result || again || result.error().code != "invalid")
                                                      return conclude(source.id, result);
                                                  // A layer may have rotted on this disk.
                                                  for (const auto& blob : blobs)
                                                      transfer_.suspect(blob.first);
                                                  fetch_and_unpack(source, true);
                                              });
                            }),
                    Transfer::Need::job);
}

void Unpacker::conclude(const std::string& id, const Result<HeldImage>& result) {
    const auto waiters = waiting_.extract(id);
    for (const auto& then : waiters.mapped()) then(result);
}

}  // namespace grid::node
