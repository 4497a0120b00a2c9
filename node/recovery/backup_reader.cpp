#include "node/recovery/backup_reader.hpp"

#include "store/pool/state_keys.hpp"
#include "store/queue/queue_writer.hpp"
#include "store/records.hpp"

namespace grid::node {
namespace {

Error incoherent() {
    return {"the backup's pages do not belong together", "send every page of one backup, in order"};
}

}  // namespace

BackupReader::BackupReader(Tools tools, store::Roster saved) : tools_(tools), saved_(std::move(saved)) {
    tools_.replica.discard_staged();
    staging_ = tools_.replica.stagings();
}

void BackupReader::abandon() {
    if (staging_ == tools_.replica.stagings()) tools_.replica.discard_staged();
}

void BackupReader::check_undisturbed() const {
    tools_.recovery.check_restorable(saved_);
    if (staging_ != tools_.replica.stagings()) throw session_ended("restore");
}

void BackupReader::take(Bytes page, const Then<Done>& then) {
    struct Unpacked {
        BackupPage page;
        std::vector<store::NewBlob> blobs;
    };
    auto work = [self = shared_from_this(), bytes = std::move(page)] {
        Unpacked unpacked{decode<BackupPage>(bytes)};
        unpacked.blobs = self->write(std::exchange(unpacked.page.chunks, {}));
        return unpacked;
    };
    const auto stage = [this, self = shared_from_this(), then](Unpacked unpacked) {
        check_undisturbed();
        for (const auto& [key, value] : unpacked.page.rows) {
            if (key == store::key(store::StateKey::roster))
                has_roster_ = encode(decode<store::Roster>(value)) == encode(saved_);
            tools_.replica.stage(key, value);
        }
        blobs_.merge(tools_.cache.adopt(unpacked.blobs));
        std::ranges::move(unpacked.page.pins, std::back_inserter(pins_));
        // So that pages come no faster than the disk takes them.
        unpacked.page.rows.empty() ? then(Done{}) : tools_.context.storage.flush(then);
    };
    in_background(tools_.context.environment, Threads::files, std::move(work), or_fail(then, stage));
}

// A blob's name follows from its content, so none can be taken for another.
std::vector<store::NewBlob> BackupReader::write(const std::vector<BackupChunk>& chunks) {
    store::BlobFiles& files = tools_.context.environment.blob_files();
    std::vector<store::NewBlob> whole;
    for (const auto& [first, last, data] : chunks) {
        if (first) growing_ = {.file = files.create()};
        const bool fits =
            last ? !data.empty() && data.size() <= store::chunk_bytes : data.size() == store::chunk_bytes;
        if (!growing_.file || !fits) throw incoherent();
        files.write(*growing_.file, growing_.blob.size, data);
        growing_.blob.size += data.size();
        growing_.blob.chunks.push_back(hash_of(data));
        if (last) whole.push_back(std::exchange(growing_, {}));
    }
    return whole;
}

void BackupReader::finish(const Then<Recovery::Begun>& then) {
    if (!has_roster_ || growing_.file) throw incoherent();
    // Only a log releases a hold, so all that is slow or may fail comes before the first is made.
    tools_.cache.make_durable(blobs_, or_fail(then, [self = shared_from_this(), then](Done) {
                                  self->check_undisturbed();
                                  self->hold_pins(then);
                              }));
}

void BackupReader::hold_pins(const Then<Recovery::Begun>& then) {
    struct Tally {
        std::size_t left = 0;
        Result<Done> result = Done{};
    };
    const auto tally = std::make_shared<Tally>(Tally{pins_.size() + 1});
    const auto held = [self = shared_from_this(), tally, then](const Result<Done>& result) {
        if (!result) tally->result = result;
        if (--tally->left == 0) or_fail(then, [&](Done) { self->begin_epoch(then); })(tally->result);
    };
    for (auto& [pin, set, spare] : pins_) {
        set.holders = {tools_.context.self};
        tools_.keeper.keep(pin, set, held);
    }
    held(Done{});
}

void BackupReader::begin_epoch(const Then<Recovery::Begun>& then) {
    check_undisturbed();
    const auto amend = [self = shared_from_this()](store::Table& state) {
        store::QueueWriter queue(state, self->tools_.context.environment.wall());
        for (const PinnedSet& pinned : self->pins_)
            queue.apply(store::AddHolder{pinned.pin, self->tools_.context.self});
        queue.finish();
    };
    tools_.recovery.restore(saved_, amend, then);
}

}  // namespace grid::node
