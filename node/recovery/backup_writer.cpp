#include "node/recovery/backup_writer.hpp"

#include "node/service/holders.hpp"
#include "store/pool/state_keys.hpp"
#include "store/queue/images.hpp"

namespace grid::node {
namespace {

constexpr Millis rows_timeout = 10s;
constexpr int rows_tries = 3;
constexpr std::uint64_t piece_bytes = 4 * mib;
constexpr std::size_t page_pins = 500;
// Small pins and blobs are fetched side by side.
constexpr std::size_t opened_at_once = 64;
constexpr std::size_t fetched_at_once = 256;
constexpr std::uint64_t fetched_bytes_at_once = 64 * mib;
constexpr std::size_t max_named_missing = 10;

}  // namespace

BackupWriter::BackupWriter(Context& context, Transfer& transfer, const Queries::Source& source)
    : context_(context),
      transfer_(transfer),
      source_(source.node),
      next_rows_(ReadState{context.random()}),
      summary_{.warning = source.warning} {}

void BackupWriter::next_page(Then<api::Backup::Reply> then) {
    then_ = std::move(then);
    advance();
}

void BackupWriter::advance() {
    if (next_rows_) return read_rows(rows_tries);
    if (!ready_.empty()) return read_chunks();
    if (!wanted_.empty()) return fetch_blobs();
    if (opened_ < pins_.size()) return list_blobs();
    list_pins();
}

void BackupWriter::read_rows(int tries_left) {
    const auto read = [self = shared_from_this(), tries_left](Result<ReadState::Reply> state) {
        if (state || state.error().code != unreachable) {
            return or_fail(self->failure(), [&](ReadState::Reply page) { self->take_rows(std::move(page)); })(
                std::move(state));
        }
        if (tries_left > 1) return self->read_rows(tries_left - 1);
        self->failure()(Error{self->context_.view.roster().name_of(self->source_) +
                                  ", whose copy of the log was being read, does not answer",
                              "begin the backup again", "unavailable"});
    };
    context_.calls.call(source_, *next_rows_, rows_timeout, read);
}

void BackupWriter::take_rows(ReadState::Reply state) {
    for (const auto& [key, value] : state.rows) {
        if (key.starts_with(static_cast<char>(store::StateKey::roster))) {
            roster_ = value;
            const auto roster = decode<store::Roster>(value);
            for (const auto& member : roster.members) summary_.nodes.push_back(member.second.name);
            std::ranges::sort(summary_.nodes);
        } else if (key.starts_with(static_cast<char>(store::StateKey::batch))) {
            const auto batch = decode<store::BatchRecord>(value);
            ++summary_.batches;
            summary_.unfinished_jobs += batch.idle + batch.active + batch.held;
        }
    }
    for (PinnedSet& pinned : state.pins) pins_.push_back({std::move(pinned)});
    next_rows_ = state.next ? std::optional(ReadState{next_rows_->session, *state.next}) : std::nullopt;
    if (!next_rows_ && roster_.empty()) {
        throw Error{context_.view.roster().name_of(source_) + " has no copy of the log any more",
                    "begin the backup again", "unavailable"};
    }
    answer({.rows = std::move(state.rows)});
}

void BackupWriter::list_blobs() {
    under_way_ = 1;
    for (const std::size_t end = std::min(pins_.size(), opened_ + opened_at_once); opened_ < end; ++opened_) {
        ++under_way_;
        const store::FileSet& set = pins_[opened_].pinned.set;
        if (set.listing) wanted_.push_back({*set.listing, opened_});
        LiveHolders(context_.view, set.holders)
            .open(transfer_, set, [self = shared_from_this(), pin = opened_](Result<ManifestPtr> manifest) {
                if (!manifest) self->give_up(pin, manifest.error());
                for (store::Blob& blob : manifest ? (*manifest)->blobs() : std::vector<store::Blob>{})
                    self->wanted_.push_back({std::move(blob), pin});
                self->step_done();
            });
    }
    step_done();
}

void BackupWriter::fetch_blobs() {
    under_way_ = 1;
    std::uint64_t bytes = 0;
    for (std::size_t count = 0; !wanted_.empty() && count < fetched_at_once && bytes < fetched_bytes_at_once;
         wanted_.pop_front()) {
        const auto& [blob, pin] = wanted_.front();
        if (pins_[pin].missing || saved_.contains(blob.id())) continue;
        ++count;
        ++under_way_;
        bytes += blob.size;
        const auto fetched_one = [self = shared_from_this(), pin = pin,
                                  size = blob.size](Result<store::Blobs> fetched) {
            if (!fetched) {
                self->give_up(pin, fetched.error());
            } else if (self->saved_.insert(fetched->begin()->first).second) {
                self->ready_.push_back({fetched->begin()->second, size});
            }
            self->step_done();
        };
        LiveHolders(context_.view, pins_[pin].pinned.set.holders).fetch(transfer_, blob, fetched_one);
    }
    step_done();
}

// An empty page, rather than a long silence over many pins that add nothing.
void BackupWriter::step_done() {
    if (--under_way_ == 0 && then_) ready_.empty() ? answer({}) : read_chunks();
}

void BackupWriter::read_chunks() {
    std::vector<Ready> pieces;
    for (std::uint64_t bytes = 0; !ready_.empty() && bytes < piece_bytes;) {
        Ready& blob = ready_.front();
        pieces.push_back(blob);
        const std::uint64_t count = std::min(store::chunk_bytes, blob.size - blob.offset);
        bytes += count;
        summary_.file_bytes += count;
        blob.offset += count;
        if (blob.offset == blob.size) ready_.pop_front();
    }
    const auto work = [&files = context_.environment.blob_files(), pieces] {
        BackupPage page;
        for (const auto& [file, size, offset] : pieces) {
            const std::uint64_t count = std::min(store::chunk_bytes, size - offset);
            page.chunks.push_back({offset == 0, offset + count == size, files.read(*file, offset, count)});
            if (page.chunks.back().data.size() != count)
                throw Error{"this node's copy of a file is damaged", "begin the backup again", "system"};
        }
        return page;
    };
    in_background(
        context_.environment, Threads::files, work,
        or_fail(failure(), [self = shared_from_this()](const BackupPage& page) { self->answer(page); }));
}

void BackupWriter::list_pins() {
    BackupPage page;
    for (; listed_ < pins_.size() && page.pins.size() < page_pins; ++listed_) {
        if (!pins_[listed_].missing) page.pins.push_back(std::move(pins_[listed_].pinned));
    }
    summary_.file_sets += page.pins.size();
    answer(page, listed_ == pins_.size());
}

void BackupWriter::give_up(std::size_t pin, const Error& error) {
    if (error.code != files_lost && error.code != "unavailable")
        return failure()(error);  // this node's fault
    if (std::exchange(pins_[pin].missing, true) || pins_[pin].pinned.spare) return;
    if (++summary_.missing_sets > max_named_missing) return;
    const store::PinId id = pins_[pin].pinned.pin;
    summary_.missing.push_back(fmt::format("{}: {}", store::name_of_pinned(id), error.message));
}

void BackupWriter::answer(const BackupPage& page, bool last) {
    api::Backup::Reply reply{.page = encode(page)};
    if (last) {
        reply.summary = summary_;
        reply.roster = roster_;
    }
    std::exchange(then_, {})(std::move(reply));
}

Then<api::Backup::Reply> BackupWriter::failure() {
    return [self = shared_from_this()](const Result<api::Backup::Reply>& failed) {
        if (self->then_) std::exchange(self->then_, {})(failed);
    };
}

}  // namespace grid::node
