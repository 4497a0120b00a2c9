#include "job/batch.hpp"

#include <zstd.h>

#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <utility>

#include "base/error.hpp"
#include "base/units.hpp"

namespace grid::job {
namespace {

// A block is one zstd frame. It holds a cell for each of its rows, each ended by a NUL, which no expression
// contains. An empty cell is a job without the attribute. A block whose cells are all alike holds just one.
constexpr Proc block_rows = 1024;
constexpr char cell_end = '\0';

constexpr std::size_t max_job_bytes = mib;  // of names and values
// Far more than any submit file sets. With the next limit, it bounds the memory of a reader.
constexpr std::size_t max_columns = 1024;
// Unpacked, over all columns: 64 KiB a job, unless its neighbours are like it.
constexpr std::size_t max_stripe_bytes = 64 * mib;
// Unpacked, over the whole batch: 100 bytes a job in the largest. It bounds the time to check one.
constexpr std::size_t max_batch_bytes = gib;

std::size_t blocks_for(Proc count) { return (std::size_t{count} + block_rows - 1) / block_rows; }

Error damaged(std::string_view problem) {
    return {fmt::format("the batch is damaged: {}", problem), "submit it again"};
}

Error too_large(std::string_view what, std::size_t limit) {
    return {fmt::format("{} take more than the limit of {}", what, format_size(limit)),
            "put long arguments and data in input files, or submit fewer jobs at a time"};
}

void check_count(std::uint64_t count) {
    if (count <= max_batch_jobs) return;
    throw Error{fmt::format("the batch has {} jobs, and the limit is {}", count, max_batch_jobs),
                "split it into several submissions"};
}

void check_column_count(std::size_t count) {
    if (count <= max_columns) return;
    throw Error{fmt::format("more than {} attributes differ between the jobs of the batch", max_columns),
                "split it into several submissions"};
}

void check_job_bytes(std::size_t bytes) {
    if (bytes > max_job_bytes) throw too_large("the attributes of one job", max_job_bytes);
}

void check_stripe_bytes(std::uint64_t bytes) {
    if (bytes <= max_stripe_bytes) return;
    throw too_large(fmt::format("the attributes that differ among {} consecutive jobs", block_rows),
                    max_stripe_bytes);
}

// Adds up the unpacked sizes of blocks. A stripe is the blocks of all columns for the same rows.
class SizeLimits {
public:
    void add(std::size_t stripe, std::uint64_t bytes) {
        if (stripe >= stripes_.size()) stripes_.resize(stripe + 1);
        check_stripe_bytes(bytes);  // alone first, so that the sum cannot wrap
        check_stripe_bytes(stripes_[stripe] += bytes);
        total_ += bytes;
        if (total_ > max_batch_bytes)
            throw too_large("the attributes that differ between jobs", max_batch_bytes);
    }

private:
    std::vector<std::size_t> stripes_;
    std::size_t total_ = 0;
};

std::size_t bytes_of(const Attributes& attributes) {
    std::size_t bytes = 0;
    for (const auto& [name, text] : attributes) bytes += name.size() + text.size();
    return bytes;
}

std::string shown_name(std::string_view name) {
    constexpr std::size_t shown = 80;  // enough to recognise it
    return printable(name.substr(0, shown));
}

classad::Expr parse_attribute(std::string_view name, std::string_view text) {
    try {
        return classad::Expr::parse(text);
    } catch (const Error& cause) {
        throw Error{fmt::format("attribute {}: {}", shown_name(name), cause.message), cause.cure};
    }
}

// Packs the blocks of one batch.
class Compressor {
public:
    void append(Column& column, std::string_view cells, std::size_t copies = 1) {
        if (copies == 0) return;
        for (std::size_t i = 0; i < copies; ++i) limits_.add(column.blocks.size() + i, cells.size());
        buffer_.resize(ZSTD_compressBound(cells.size()));
        const std::size_t size = ZSTD_compressCCtx(context_.get(), buffer_.data(), buffer_.size(),
                                                   cells.data(), cells.size(), ZSTD_CLEVEL_DEFAULT);
        GRID_ASSERT(!ZSTD_isError(size));
        column.blocks.insert(column.blocks.end(), copies, Bytes(buffer_.data(), size));
    }

private:
    std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context_{ZSTD_createCCtx(), ZSTD_freeCCtx};
    std::string buffer_;
    SizeLimits limits_;
};

// One attribute's values, job by job. While they are all alike it only counts them.
class ColumnWriter {
public:
    explicit ColumnWriter(std::string name) : column_{std::move(name)} {}

    void add(std::string_view text, Proc copies, Compressor& compressor) {
        if (text != run_text_) {
            if (run_rows_ > 0) varies_ = true;
            end_run(compressor);
            run_text_ = text;
        }
        run_rows_ += copies;
    }

    bool varies() const { return varies_; }
    const std::string& last_text() const { return run_text_; }
    std::size_t open_bytes() const { return open_.size(); }

    Column finish(Compressor& compressor) {
        end_run(compressor);
        if (open_rows_ > 0) compressor.append(column_, open_);
        return std::move(column_);
    }

private:
    void end_run(Compressor& compressor) {
        if (open_rows_ > 0) fill_open_block(compressor);
        if (run_rows_ >= block_rows) compressor.append(column_, run_text_ + cell_end, run_rows_ / block_rows);
        run_rows_ %= block_rows;
        fill_open_block(compressor);
    }

    void fill_open_block(Compressor& compressor) {
        const Proc rows = std::min(run_rows_, block_rows - open_rows_);
        check_stripe_bytes(open_.size() + rows * (run_text_.size() + 1));
        for (Proc i = 0; i < rows; ++i) open_.append(run_text_).push_back(cell_end);
        run_rows_ -= rows;
        open_rows_ += rows;
        if (open_rows_ < block_rows) return;
        compressor.append(column_, open_);
        open_.clear();
        open_rows_ = 0;
    }

    Column column_;
    std::string open_;  // the cells of the block being filled
    Proc open_rows_ = 0;
    std::string run_text_;  // of the latest jobs, which are in no block yet
    Proc run_rows_ = 0;
    bool varies_ = false;
};

std::uint64_t unpacked_size(const Column& column, std::size_t index) {
    if (index >= column.blocks.size())
        throw damaged(fmt::format("{} lacks a block", shown_name(column.name)));
    const Bytes& block = column.blocks[index];
    const std::uint64_t size = ZSTD_getFrameContentSize(block.data(), block.size());
    if (size == ZSTD_CONTENTSIZE_ERROR || size == ZSTD_CONTENTSIZE_UNKNOWN) {
        throw damaged(fmt::format("block {} of {} has no valid header", index, shown_name(column.name)));
    }
    return size;
}

// One block, unpacked.
class Block {
public:
    void load(const Column& column, std::size_t index, Proc batch_count) {
        if (index_ == index) return;
        index_.reset();
        if (!unpack(column, index) ||
            !split(std::min<std::size_t>(block_rows, batch_count - index * block_rows))) {
            throw damaged(fmt::format("block {} of {} cannot be unpacked", index, shown_name(column.name)));
        }
        index_ = index;
    }

    // One for each row, or one for all.
    const std::vector<std::string_view>& cells() const { return cells_; }
    std::string_view cell(Proc proc) const { return cells_[cells_.size() == 1 ? 0 : proc % block_rows]; }

private:
    bool unpack(const Column& column, std::size_t index) {
        // Shared by a thread's readers, because a context takes about 100 KB.
        thread_local const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context{ZSTD_createDCtx(),
                                                                                        ZSTD_freeDCtx};
        const std::uint64_t size = unpacked_size(column, index);
        check_stripe_bytes(size);
        text_ = std::vector<char>(size);
        const Bytes& block = column.blocks[index];
        return ZSTD_decompressDCtx(context.get(), text_.data(), size, block.data(), block.size()) == size;
    }

    bool split(std::size_t rows) {
        cells_.clear();
        std::string_view rest(text_.data(), text_.size());
        while (!rest.empty() && cells_.size() < rows) {
            const std::size_t end = rest.find(cell_end);
            if (end == std::string_view::npos) return false;
            cells_.push_back(rest.substr(0, end));
            rest.remove_prefix(end + 1);
        }
        return rest.empty() && (cells_.size() == 1 || cells_.size() == rows);
    }

    std::optional<std::size_t> index_;
    std::vector<char> text_;
    std::vector<std::string_view> cells_;
};

void check_names(const Batch& batch) {
    std::set<std::string_view, LessIgnoringCase> seen;
    const auto check = [&](std::string_view name) {
        if (!classad::is_attribute_name(name)) {
            throw Error{fmt::format("'{}' cannot name an attribute", shown_name(name)),
                        "use letters, digits and _, and start with a letter"};
        }
        if (same_ignoring_case(name, "ClusterId") || same_ignoring_case(name, "ProcId")) {
            throw Error{fmt::format("a job cannot set {}", name), "remove it; the pool numbers the jobs"};
        }
        if (!seen.insert(name).second) throw damaged(fmt::format("it sets {} twice", shown_name(name)));
    };
    for (const auto& [name, text] : batch.shared) check(name);
    for (const Column& column : batch.columns) check(column.name);
}

// From the blocks' headers alone, so that a bomb is refused before anything is unpacked.
void check_sizes(const Batch& batch) {
    SizeLimits limits;
    const std::size_t stripes = blocks_for(batch.count);
    for (const Column& column : batch.columns) {
        if (column.blocks.size() != stripes) {
            throw damaged(fmt::format("{} has {} blocks, not {}", shown_name(column.name),
                                      column.blocks.size(), stripes));
        }
        for (std::size_t i = 0; i < stripes; ++i) limits.add(i, unpacked_size(column, i));
    }
}

void check_stripe(const Batch& batch, std::size_t index, std::size_t shared_bytes) {
    std::size_t every_job_bytes = shared_bytes;
    std::array<std::size_t, block_rows> job_bytes{};
    for (const Column& column : batch.columns) {
        Block block;
        block.load(column, index, batch.count);
        const auto& cells = block.cells();
        for (std::size_t row = 0; row < cells.size(); ++row) {
            if (cells[row].empty()) continue;
            (cells.size() == 1 ? every_job_bytes : job_bytes[row]) += column.name.size() + cells[row].size();
            check_job_bytes(every_job_bytes + job_bytes[row]);
            if (row == 0 || cells[row] != cells[row - 1]) parse_attribute(column.name, cells[row]);
        }
    }
    check_job_bytes(every_job_bytes + std::ranges::max(job_bytes));
}

}  // namespace

classad::Ad to_ad(const Attributes& attributes) {
    classad::Ad ad;
    for (const auto& [name, text] : attributes) ad.set(name, parse_attribute(name, text));
    return ad;
}

struct BatchBuilder::State {
    Proc count = 0;
    std::map<std::string, ColumnWriter, LessIgnoringCase> writers;
    Compressor compressor;
};

BatchBuilder::BatchBuilder() : state_(std::make_unique<State>()) {}
BatchBuilder::~BatchBuilder() = default;

void BatchBuilder::add(const Attributes& job, Proc copies) {
    if (copies == 0) return;
    auto& writers = state_->writers;
    check_count(std::uint64_t{state_->count} + copies);
    check_job_bytes(bytes_of(job));

    // Both maps are in the same order, so one pass pairs them.
    auto writer = writers.begin();
    std::size_t varying = 0;
    std::size_t open_bytes = 0;
    const auto write_next = [&](std::string_view text) {
        ColumnWriter& next = (writer++)->second;
        next.add(text, copies, state_->compressor);
        check_column_count(varying += next.varies() ? 1 : 0);
        check_stripe_bytes(open_bytes += next.open_bytes());
    };
    for (const auto& [name, text] : job) {
        if (text.empty() || text.find(cell_end) != std::string::npos) {
            throw Error{fmt::format("attribute {} is empty or holds a NUL character", shown_name(name)),
                        "give it a value in plain text"};
        }
        if (writer == writers.end() || writer->first != name) {  // rare, and slower to compare
            while (writer != writers.end() && LessIgnoringCase{}(writer->first, name)) write_next({});
            if (writer == writers.end() || !same_ignoring_case(writer->first, name)) {
                writer = writers.try_emplace(writer, name, name);
                writer->second.add({}, state_->count, state_->compressor);
            }
        }
        write_next(text);
    }
    while (writer != writers.end()) write_next({});
    state_->count += copies;
}

Batch BatchBuilder::finish() {
    const auto state = std::exchange(state_, std::make_unique<State>());
    Batch batch{.count = state->count};
    for (auto& [name, writer] : state->writers) {
        if (writer.varies()) {
            batch.columns.push_back(writer.finish(state->compressor));
        } else {
            batch.shared.emplace(name, writer.last_text());
        }
    }
    return batch;
}

struct BatchReader::State {
    std::shared_ptr<const Batch> batch;
    std::vector<Block> blocks;  // the latest of each column
    std::optional<classad::Ad> shared;

    void check_has(Proc proc) const {
        if (proc < batch->count) return;
        throw Error{fmt::format("a batch of {} jobs has no job {}", batch->count, proc), "jobs count from 0"};
    }
};

BatchReader::BatchReader(std::shared_ptr<const Batch> batch) : state_(std::make_unique<State>()) {
    state_->blocks.resize(batch->columns.size());
    state_->batch = std::move(batch);
}

BatchReader::~BatchReader() = default;

const Batch& BatchReader::batch() const { return *state_->batch; }

std::string_view BatchReader::cell(std::size_t column, Proc proc) {
    GRID_ASSERT(column < state_->blocks.size());
    state_->check_has(proc);
    Block& block = state_->blocks[column];
    block.load(batch().columns[column], proc / block_rows, batch().count);
    return block.cell(proc);
}

Attributes BatchReader::attributes(Proc proc) {
    state_->check_has(proc);
    Attributes job = batch().shared;
    for (std::size_t i = 0; i < batch().columns.size(); ++i) {
        if (const auto text = cell(i, proc); !text.empty()) job[batch().columns[i].name] = text;
    }
    return job;
}

classad::Ad BatchReader::ad(BatchId id, Proc proc) {
    state_->check_has(proc);
    if (!state_->shared) state_->shared = to_ad(batch().shared);
    classad::Ad job = *state_->shared;
    for (std::size_t i = 0; i < batch().columns.size(); ++i) {
        const std::string& name = batch().columns[i].name;
        if (const auto text = cell(i, proc); !text.empty()) job.set(name, parse_attribute(name, text));
    }
    job.set("ClusterId", classad::Expr::literal({static_cast<std::int64_t>(id)}));
    job.set("ProcId", classad::Expr::literal({std::int64_t{proc}}));
    return job;
}

void check_batch(const Batch& batch) {
    if (batch.count == 0) throw Error{"the batch has no jobs", "queue at least one"};
    check_count(batch.count);
    check_column_count(batch.columns.size());
    const std::size_t shared_bytes = bytes_of(batch.shared);
    check_job_bytes(shared_bytes);
    check_names(batch);
    check_sizes(batch);
    for (const auto& [name, text] : batch.shared) parse_attribute(name, text);
    if (batch.columns.empty()) return;
    for (std::size_t i = 0; i < blocks_for(batch.count); ++i) check_stripe(batch, i, shared_bytes);
}

}  // namespace grid::job
