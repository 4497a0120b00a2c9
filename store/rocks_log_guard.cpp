#include "store/rocks_log_guard.hpp"

namespace grid::store {

using rocksdb::IODebugContext, rocksdb::IOOptions, rocksdb::IOStatus;

class LogGuard::File : public rocksdb::FSWritableFileOwnerWrapper {
public:
    File(std::unique_ptr<rocksdb::FSWritableFile> file, LogGuard& guard)
        : FSWritableFileOwnerWrapper(std::move(file)), guard_(guard) {}

    IOStatus Append(const rocksdb::Slice& data, const IOOptions& options, IODebugContext* debug) override {
        return guarded([&] { return target()->Append(data, options, debug); });
    }
    IOStatus Append(const rocksdb::Slice& data, const IOOptions& options,
                    const rocksdb::DataVerificationInfo&, IODebugContext* debug) override {
        return Append(data, options, debug);
    }
    IOStatus Sync(const IOOptions& options, IODebugContext* debug) override {
        return guarded([&] { return target()->Sync(options, debug); });
    }

private:
    template <class Call>
    IOStatus guarded(Call call) {
        if (!guard_.failure().ok()) return {};
        if (IOStatus status = call(); !status.ok()) {
            const std::lock_guard lock(guard_.mutex_);
            guard_.failure_ = std::move(status);
        }
        return {};
    }

    LogGuard& guard_;
};

IOStatus LogGuard::failure() const {
    const std::lock_guard lock(mutex_);
    return failure_;
}

IOStatus LogGuard::NewWritableFile(const std::string& path, const rocksdb::FileOptions& options,
                                   std::unique_ptr<rocksdb::FSWritableFile>* file, IODebugContext* debug) {
    IOStatus status = target()->NewWritableFile(path, options, file, debug);
    if (status.ok() && path.ends_with(".log")) *file = std::make_unique<File>(std::move(*file), *this);
    return status;
}

}  // namespace grid::store
