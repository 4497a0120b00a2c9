#include "job/dialects/htcondor/queue.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <unordered_set>

#include "base/file.hpp"
#include "base/number.hpp"
#include "base/units.hpp"
#include "job/dialects/htcondor/host.hpp"
#include "job/dialects/htcondor/values.hpp"
#include "job/paths.hpp"

namespace grid::job::htcondor {
namespace {

// A million rows of 250 bytes. The whole text is held while its jobs are made.
constexpr std::size_t max_item_bytes = 256 * mib;
// More columns than a sweep has, and few enough to fill in for each of a million rows.
constexpr std::size_t max_variables = 1000;

enum class Source { none, in, from, matching };

// Finds the keyword, and leaves what precedes it in `head` and what follows it in `text`.
Source take_keyword(std::string_view& text, std::string_view& head) {
    constexpr std::array<std::pair<std::string_view, Source>, 3> keywords{
        {{"in", Source::in}, {"from", Source::from}, {"matching", Source::matching}}};
    head = text;
    for (std::size_t at = 0; at < head.size(); ++at) {
        if (at > 0 && head[at - 1] != ' ' && head[at - 1] != '\t') continue;
        for (const auto& [word, source] : keywords) {
            text = head.substr(at);
            if (!take_word(text, word)) continue;
            head = trim(head.substr(0, at));
            return source;
        }
    }
    return Source::none;
}

// Removes the names from the end of `head`, which leaves the count.
std::vector<std::string> take_variables(std::string_view& head) {
    std::vector<std::string> variables;
    while (!head.empty()) {
        const std::size_t start = head.find_last_of(", \t") + 1;
        const std::string_view word = head.substr(start);
        if (!word.empty() && (!is_name(word) || std::isdigit(word[0]) != 0)) break;
        if (!word.empty()) variables.emplace_back(word);
        head = head.substr(0, start == 0 ? 0 : start - 1);
    }
    std::ranges::reverse(variables);
    return variables;
}

// As in Python, apart from the step, which must be positive.
struct Bounds {
    std::array<std::optional<std::int64_t>, 3> parts;

    Slice over(std::size_t rows) const {
        const auto size = static_cast<std::int64_t>(rows);
        const auto index = [&](std::int64_t typed) {
            return static_cast<std::size_t>(
                std::clamp<std::int64_t>(typed < 0 ? typed + size : typed, 0, size));
        };
        return {index(parts[0].value_or(0)), index(parts[1].value_or(size)),
                static_cast<std::size_t>(parts[2].value_or(1))};
    }
};

std::optional<Bounds> parse_bounds(std::string_view inside) {
    Bounds bounds;
    for (auto& part : bounds.parts) {
        const std::size_t colon = inside.find(':');
        const std::string_view text = trim(inside.substr(0, colon));
        part = parse_number<std::int64_t>(text);
        if (!part && !text.empty()) return std::nullopt;
        if (colon == npos) return bounds.parts[2].value_or(1) > 0 ? std::optional(bounds) : std::nullopt;
        inside.remove_prefix(colon + 1);
    }
    return std::nullopt;
}

class QueueReader {
public:
    QueueReader(const Place& place, LineReader& lines, Macros& macros, std::deque<std::string>& files,
                Warnings& warnings)
        : lines_(lines), macros_(macros), files_(files), warnings_(warnings) {
        queue_.place = place;
        items_.file = place.file;
    }

    Queue read(std::string_view statement) {
        rest_ = trim(keep(macros_.expand(statement, queue_.place)));
        std::string_view head;
        source_ = take_keyword(rest_, head);
        if (source_ != Source::none) items_.variables = take_variables(head);
        if (items_.variables.size() > max_variables) {
            refuse(fmt::format("there are more than {} variables", max_variables), "use fewer");
        }
        read_count(trim(head));
        if (source_ == Source::none) {
            items_.rows.push_back({"", queue_.place.line});
        } else {
            read_items();
        }
        queue_.slice = bounds_.over(items_.rows.size());
        return std::move(queue_);
    }

private:
    [[noreturn]] void refuse(std::string_view message, std::string cure) const {
        fail(queue_.place, message, std::move(cure));
    }

    std::string_view keep(std::string text) { return queue_.texts.emplace_back(std::move(text)); }

    void read_count(std::string_view text) {
        if (text.empty()) return;
        const auto count = integer_of(constant(text));
        if (!count || *count < 0) {
            refuse(fmt::format("{} is not a number of jobs", shown(text)),
                   "write queue 10, queue x in (a b), queue x, y from FILE or queue x matching *.txt");
        }
        if (*count > max_batch_jobs) {
            refuse(fmt::format("{} jobs are more than the limit of {}", *count, max_batch_jobs),
                   "submit fewer, or give each job more to do");
        }
        if (*count == 0) {
            warnings_.add(
                queue_.place, "zero",
                "as in HTCondor 25, a count of 0 counts as 1; to make no jobs, remove the statement");
        }
        queue_.count = std::max<Proc>(1, static_cast<Proc>(*count));
    }

    void read_items() {
        take_options();
        if (rest_.empty()) refuse("the queue statement names no items", "list them, or name their file");
        if (rest_.starts_with('(')) {
            read_bracketed_rows();
        } else if (source_ == Source::from) {
            read_external_rows();
        } else {
            add_row(rest_, queue_.place.line);
        }

        if (is_table_) shape_table();
        if (items_.variables.empty()) items_.variables = {"Item"};
        if (source_ == Source::matching) {
            split_rows_into_words();
            match_patterns();
        } else if (source_ == Source::in && items_.variables.size() == 1) {
            split_rows_into_words();
        } else {
            tidy_rows(items_, warnings_);
        }
    }

    void take_options() {
        take_slice();
        if (source_ == Source::matching) {
            if (take_option("files") || take_option("file")) {
                wants_folders_ = false;
            } else if (take_option("dirs") || take_option("dir")) {
                wants_files_ = false;
            } else {
                take_option("any");
            }
        } else if (source_ == Source::from) {
            take_table();
        }
        take_slice();
    }

    // Alone, the word is the name of a file.
    bool take_option(std::string_view word) { return rest_.size() > word.size() && take_word(rest_, word); }

    void take_slice() {
        if (!rest_.starts_with('[')) return;
        const std::size_t close = rest_.find(']');
        const std::string_view after = close == npos ? "" : rest_.substr(close + 1);
        // A pattern such as [0-9]*.txt starts with a bracket too.
        if (source_ == Source::matching && after.find_first_of(" \t(") != 0) return;
        const auto bounds = close == npos ? std::nullopt : parse_bounds(rest_.substr(1, close - 1));
        if (!bounds) {
            refuse(fmt::format("{} does not start with a slice", shown(rest_)),
                   "write [START:END:STEP], with a step of 1 or more");
        }
        bounds_ = *bounds;
        rest_ = trim(after);
    }

    void take_table() {
        const bool has_options = lower(rest_.substr(0, 6)) == "table(" && rest_.find(')') != npos;
        is_table_ = take_option("table");
        if (!has_options) return;
        const std::size_t close = rest_.find(')');
        for (const std::string& option : split_list(rest_.substr(1, close - 1)))
            set_table_option(lower(option));
        rest_ = trim(rest_.substr(close + 1));
    }

    void set_table_option(std::string_view option) {
        const std::string_view name = trim(option.substr(0, option.find('=')));
        const std::string_view value = trim(option.substr(option.find('=') + 1));
        const std::int64_t number = parse_number<std::int64_t>(value).value_or(-1);
        if (name == "sep" && value.size() == 1) {
            items_.separator = value[0];
        } else if (name == "skip" && number >= 0) {
            rows_to_skip_ = number;
        } else if (option == "header") {
            has_header_ = true;
        } else if (option == "standard") {
            is_table_ = false;
        } else if (option == "comma_sep") {
            items_.separator = ',';
        } else if (option != "csv" && option != "trim") {
            refuse(fmt::format("{} is not an option of a table", shown(option)),
                   "use header, skip=ROWS or sep=CHARACTER");
        }
    }

    void add_row(std::string_view text, std::uint32_t line) {
        if (items_.rows.size() == max_batch_jobs) {
            refuse(fmt::format("there are more than {} items", max_batch_jobs), "submit them in parts");
        }
        if (!trim(text).empty()) items_.rows.push_back({text, line});
    }

    // Among items a comment needs a space after its # as well, so that a colour such as #ff0000 is a value.
    static std::string_view before_comment(std::string_view row) {
        const std::size_t comment = find_comment(row);
        if (comment == npos || (comment + 1 < row.size() && row[comment + 1] != ' ')) return row;
        return trim(row.substr(0, comment));
    }

    void read_bracketed_rows() {
        const bool is_closed = rest_.ends_with(')');
        add_row(rest_.substr(1, rest_.size() - (is_closed ? 2 : 1)), queue_.place.line);
        if (is_closed) return;
        while (auto line = lines_.next()) {
            if (line->text.starts_with(')')) return;
            add_row(before_comment(keep(std::move(line->text))), line->place.line);
        }
        refuse("the list of items is never closed", "end it with a ) at the start of a line");
    }

    std::string load_items() {
        const SubmitContext& context = macros_.context();
        if (!rest_.ends_with('|')) {
            const std::string path = rest_ == "-" ? "/dev/stdin" : resolve_path(context.folder, rest_);
            if (kind_of(path, context) == FileKind::file) return text_at(path, context, max_item_bytes);
            throw Error{
                fmt::format("there is no item file {} in {}", shown(rest_), printable(context.folder)),
                "check its name, which takes no quotes; end a command with |"};
        }
        const std::string_view command = trim(rest_.substr(0, rest_.size() - 1));
        CommandOutput output = run_command(command, context, max_item_bytes);
        if (output.succeeded) return std::move(output.text);
        if (!output.text.empty()) {
            throw Error{fmt::format("{} failed, so its items may be incomplete", shown(command)),
                        "run it by hand to see why"};
        }
        warnings_.add(queue_.place, "command", fmt::format("{} failed and printed no items", shown(command)));
        return "";
    }

    void read_external_rows() {
        items_.file = files_.emplace_back(rest_);
        LineReader lines(keep(located(queue_.place, [&] { return load_items(); })), items_.file);
        bool has_warned = false;
        while (const auto row = lines.next_physical()) {
            if (trim(*row).starts_with('#')) continue;
            const std::string_view values = is_table_ ? *row : before_comment(*row);
            if (values.size() < row->size() && !std::exchange(has_warned, true)) {
                warnings_.add(lines.place(), "comment",
                              fmt::format("the end of {} is taken for a comment", shown(*row)));
            }
            add_row(values, lines.place().line);
        }
    }

    void shape_table() {
        auto& rows = items_.rows;
        // How a file tells a spreadsheet its separator. Whoever skips rows has counted this one.
        if (constexpr std::string_view note = "sep="; rows_to_skip_ == 0 && !rows.empty() &&
                                                      rows[0].text.size() == note.size() + 1 &&
                                                      lower(rows[0].text).starts_with(note)) {
            if (items_.separator == 0) items_.separator = rows[0].text.back();
            rows_to_skip_ = 1;
        }
        rows.erase(rows.begin(), rows.begin() + std::min(std::ssize(rows), rows_to_skip_));
        if (rows.empty()) return;
        if (items_.separator == 0) items_.separator = table_separator(rows[0].text);
        if (!has_header_ && !items_.variables.empty()) return;
        if (items_.variables.empty()) name_variables_after(rows[0]);
        rows.erase(rows.begin());
    }

    void name_variables_after(const Row& header) {
        const Place place{items_.file, header.line};
        auto names = located(place, [&] { return table_fields(header.text, items_.separator); });
        while (names.size() > 1 && names.back().empty()) names.pop_back();
        const auto is_variable = [](const std::string& name) {
            return is_name(name) && std::isdigit(name[0]) == 0;
        };
        if (names.size() > max_variables || !std::ranges::all_of(names, is_variable)) {
            fail(place, fmt::format("the table's first row, {}, is not a list of names", shown(header.text)),
                 "make each heading one word, start a title with #, or name the columns yourself, as in "
                 "queue a, b from table(header) FILE");
        }
        items_.variables = std::move(names);
    }

    void split_rows_into_words() {
        for (Row row : std::exchange(items_.rows, {})) {
            while (!row.text.empty()) {
                const std::string_view word = row.text.substr(0, row.text.find_first_of(", \t"));
                add_row(word, row.line);
                row.text.remove_prefix(std::min(word.size() + 1, row.text.size()));
            }
        }
    }

    void match_patterns() {
        std::unordered_set<std::string> seen;
        for (const Row& pattern : std::exchange(items_.rows, {})) {
            auto paths = match_files(std::string(pattern.text), macros_.context());
            std::erase_if(paths, [&](const auto& path) {
                return !(path.ends_with('/') ? wants_folders_ : wants_files_);
            });
            if (paths.empty()) {
                warnings_.add(queue_.place, pattern.text,
                              fmt::format("nothing matches {}", shown(pattern.text)));
            }
            for (std::string& path : paths) {
                if (seen.insert(path).second) add_row(keep(std::move(path)), pattern.line);
            }
        }
    }

    LineReader& lines_;
    Macros& macros_;
    std::deque<std::string>& files_;
    Warnings& warnings_;
    Queue queue_;
    Items& items_ = queue_.items;

    std::string_view rest_;  // of the statement
    Source source_ = Source::none;
    Bounds bounds_;
    bool wants_files_ = true, wants_folders_ = true;
    bool is_table_ = false, has_header_ = false;
    std::ptrdiff_t rows_to_skip_ = 0;
};

}  // namespace

Queue read_queue(std::string_view text, const Place& place, LineReader& lines, Macros& macros,
                 std::deque<std::string>& files, Warnings& warnings) {
    return QueueReader(place, lines, macros, files, warnings).read(text);
}

}  // namespace grid::job::htcondor
