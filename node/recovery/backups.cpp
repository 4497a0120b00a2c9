#include "node/recovery/backups.hpp"

#include "node/recovery/backup_reader.hpp"
#include "node/recovery/backup_writer.hpp"

namespace grid::node {
namespace {

constexpr std::size_t max_backups = 4;

// A session is out of its map while a request works on it, so one out of turn finds nothing.
template <class Worker>
struct Idle {
    std::shared_ptr<Worker> worker;
    Millis since{};
};

}  // namespace

struct Backups::Parts {
    BackupReader::Tools tools;
    Queries& queries;
    Transfer& transfer;
    BackupSource source{tools.context, tools.replica};
    std::map<std::uint64_t, Idle<BackupWriter>> backups;
    std::map<std::uint64_t, Idle<BackupReader>> restores;

    // Not 0, and exact in any language's numbers.
    std::uint64_t new_session() const { return (tools.context.random() >> 12U) + 1; }

    void drop_restores(Millis idle_for) {
        std::erase_if(restores, [&](const auto& idle) {
            if (tools.context.now() - idle.second.since < idle_for) return false;
            idle.second.worker->abandon();
            return true;
        });
    }

    void next_page(std::uint64_t session, const std::shared_ptr<BackupWriter>& writer,
                   const Then<api::Backup::Reply>& then) {
        writer->next_page(or_fail(then, [this, session, writer, then](api::Backup::Reply reply) {
            if (!reply.summary) backups[session] = {writer, tools.context.now()};
            if (backups.size() > max_backups) {
                backups.erase(std::ranges::min_element(backups, {},
                                                       [](const auto& idle) { return idle.second.since; }));
            }
            reply.session = session;
            then(std::move(reply));
        }));
    }
};

Backups::Backups(Context& context, store::Replica& replica, Queries& queries, BlobCache& cache,
                 Transfer& transfer, Keeper& keeper, Recovery& recovery)
    : parts_(new Parts{{context, replica, cache, keeper, recovery}, queries, transfer}) {
    context.timers.every(backup_session_lasts / 4, [this, &context] {
        std::erase_if(parts_->backups, [&](const auto& idle) {
            return context.now() - idle.second.since > backup_session_lasts;
        });
        parts_->drop_restores(backup_session_lasts);
    });
}

Backups::~Backups() = default;

void Backups::backup(const api::Backup& request, const Then<api::Backup::Reply>& then) {
    if (request.session != 0) {
        const auto idle = parts_->backups.extract(request.session);
        if (idle.empty()) throw session_ended("backup");
        return parts_->next_page(request.session, idle.mapped().worker, then);
    }
    parts_->queries.best_copy(or_fail(then, [&parts = *parts_, then](const Queries::Source& source) {
        parts.next_page(parts.new_session(),
                        std::make_shared<BackupWriter>(parts.tools.context, parts.transfer, source), then);
    }));
}

void Backups::restore(api::Restore request, const Then<api::Restore::Reply>& then) {
    Parts& parts = *parts_;
    std::shared_ptr<BackupReader> reader;
    if (request.session == 0) {
        auto saved = decode<store::Roster>(request.roster);
        if (saved.format > store::format_level) {
            throw Error{fmt::format("the backup is in format {}, and this node reads up to format {}",
                                    saved.format, store::format_level),
                        "upgrade grid here, and restart the node"};
        }
        parts.tools.recovery.check_restorable(saved);
        if (request.page.empty()) return then(api::Restore::Reply{});
        parts.drop_restores(0ms);
        reader = std::make_shared<BackupReader>(parts.tools, std::move(saved));
        request.session = parts.new_session();
    } else if (const auto idle = parts.restores.extract(request.session)) {
        reader = idle.mapped().worker;
    } else {
        throw session_ended("restore");
    }

    const auto fail = [reader, then](const Error& error) {
        reader->abandon();
        then(error);
    };
    const auto taken = [&parts, reader, fail, then, session = request.session,
                        finish = request.finish](Done) {
        if (!finish) {
            parts.restores[session] = {reader, parts.tools.context.now()};
            return then(api::Restore::Reply{session});
        }
        reader->finish(or_fail(fail, [session, then](Recovery::Begun begun) {
            then(api::Restore::Reply{session, begun.epoch, begun.next_batch});
        }));
    };
    if (request.page.empty()) return or_fail(fail, taken)(Result<Done>(Done{}));
    reader->take(std::move(request.page), or_fail(fail, taken));
}

}  // namespace grid::node
