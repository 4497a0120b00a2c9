// The statements of a submit file. The parts that they need are in htcondor/.

#include "job/dialects/htcondor.hpp"

#include <algorithm>
#include <deque>

#include "base/file.hpp"
#include "base/spelling.hpp"
#include "base/units.hpp"
#include "job/dialects/htcondor/batches.hpp"
#include "job/dialects/htcondor/commands.hpp"
#include "job/dialects/htcondor/conditions.hpp"
#include "job/dialects/htcondor/host.hpp"
#include "job/paths.hpp"

namespace grid::job {
namespace htcondor {
namespace {

constexpr auto npos = std::string_view::npos;
// With all its includes: room for a generated file that lists a million items.
constexpr std::size_t max_text_bytes = 64 * mib;
constexpr std::size_t max_include_depth = 20;  // as in HTCondor
// Files that each include the next twice would otherwise be read a million times within that depth.
constexpr std::size_t max_includes = 1000;
constexpr std::string_view command_line = "the command line";

// NAME = VALUE, or NAME @=TAG with the value on the lines that follow. The name may hold macros.
struct Assignment {
    std::string name;
    std::size_t value_start = 0;
    bool is_block = false;
};

std::optional<Assignment> find_assignment(std::string_view line) {
    const bool is_custom = line.starts_with('+');
    const std::string_view rest = line.substr(is_custom ? 1 : 0);
    const auto can_name = [](char c) { return is_name_character(c) || c == '$' || c == '(' || c == ')'; };
    const std::string_view name(rest.begin(), std::ranges::find_if_not(rest, can_name));
    const std::size_t sign = line.find_first_not_of(" \t", name.size() + (is_custom ? 1 : 0));
    if (name.empty() || sign == npos) return std::nullopt;
    const bool is_block = line.substr(sign, 2) == "@=";
    if (!is_block && line[sign] != '=') return std::nullopt;
    return Assignment{fmt::format("{}{}", is_custom ? "MY." : "", name), sign + (is_block ? 2 : 1), is_block};
}

std::string read_block(const Line& line, const Assignment& assignment, LineReader& lines) {
    const std::string end = "@" + line.without_comments(assignment.value_start);
    std::vector<std::string> body;
    while (auto next = lines.next()) {
        if (next->without_comments() == end) return join(body, "\n");
        body.push_back(std::move(next->text));
    }
    fail(line.place, fmt::format("the value of {} never ends", assignment.name),
         fmt::format("add a line that says {}", printable(end)));
}

bool keeps_comments(std::string_view name) {
    const std::string command = lower(name);
    return command == "arguments" || command == "args" || command == "environment" || command == "env";
}

// Up to a third of the letters may be wrong; beyond that a suggestion is more puzzling than none.
std::string suggestion_for(std::string_view name) { return nearest_command(name, name.size() / 3); }

class Reader {
public:
    Reader(const std::string& name, const SubmitContext& context)
        : context_(context), files_{name}, macros_(context, name, warnings_), batches_(macros_, warnings_) {}

    Submission read(std::string_view text) {
        const auto first = LineReader(text, files_.front()).next_physical().value_or("");
        is_script_ = first.starts_with("#!") && first.find("submit") == npos;
        for (const auto& [name, value] : context_.additions.defaults)
            macros_.define(name, value, {command_line, 1}).used = true;
        read_added(context_.additions.first);
        const Place end = read_file_text(text, files_.front(), {files_.front(), 1}, 0);
        if (const auto& statement = context_.additions.queue) {
            if (has_queue_)
                fail(end, "the file has a queue statement, and so has the command line", "keep one of them");
            read_file_text("queue " + *statement, command_line, end, 0);
        }
        if (!has_queue_) {
            read_added(context_.additions.appended);
            batches_.add({.place = end, .items = {.rows = {Row{}}}, .slice = {.end = 1}});
            warnings_.add(end, "queue", "there is no queue statement, so one job is made");
        }
        Submission submission{batches_.finish()};
        submission.batches.empty() ? warnings_.add(end, "empty", "the file makes no jobs") : warn_of_unused();
        submission.warnings = warnings_.take();
        return submission;
    }

private:
    [[noreturn]] void refuse_line(std::string_view text, const Place& place) const {
        const std::string meant = suggestion_for(text.substr(0, text.find_first_of(" \t:=(")));
        std::string cure = is_script_ ? "a script needs a #SBATCH or #BSUB line above its first command; or "
                                        "use `grid run -- ./FILE`"
                                      : "write NAME = VALUE, with only letters, digits, _ and . in the name; "
                                        "a comment starts with #";
        if (!meant.empty()) cure = fmt::format("write {} {}", meant, meant == "queue" ? "COUNT" : "= VALUE");
        fail(place, fmt::format("{} is neither a command nor a queue statement", shown(text)),
             std::move(cure));
    }

    void read_added(const std::vector<std::string>& lines) {
        read_file_text(join(lines, "\n"), command_line, {command_line, 1}, 1);
    }

    // Returns the place of its last line.
    Place read_file_text(std::string_view text, std::string_view file, const Place& from, std::size_t depth) {
        text_bytes_ += text.size();
        if (text_bytes_ > max_text_bytes) {
            fail(from, fmt::format("the submit file is larger than {}", format_size(max_text_bytes)),
                 "put what differs between jobs in a file, and write queue a, b from FILE");
        }
        LineReader lines(text, file);
        Conditions conditions(macros_);
        while (const auto line = lines.next()) {
            if (const auto assignment = find_assignment(line->text)) {
                const std::string block = assignment->is_block ? read_block(*line, *assignment, lines) : "";
                if (conditions.is_skipping()) continue;
                assign(assignment->name, assignment->is_block ? block : value_of(*line, *assignment), *line);
                continue;
            }
            const std::string statement = line->without_comments();
            if (conditions.read(statement, line->place) || conditions.is_skipping()) continue;
            if (std::string_view rest = statement; take_word(rest, "queue") || take_word(rest, "iterate")) {
                close_conditions(conditions);
                queue(rest, line->place, lines, depth);
            } else {
                run_directive(statement, line->place, depth);
            }
        }
        close_conditions(conditions);
        return {file, std::max<std::uint32_t>(1, lines.place().line)};
    }

    // As in HTCondor, a queue statement ends every if, as the end of the file does.
    void close_conditions(Conditions& conditions) {
        if (const auto open = conditions.close_all())
            warnings_.add(*open, "if", "this if has no endif; add one");
    }

    std::string value_of(const Line& line, const Assignment& assignment) {
        warn_of_swallowed_line(line);
        const std::string_view whole = trim(std::string_view(line.text).substr(assignment.value_start));
        std::string value = line.without_comments(assignment.value_start);
        if (value.size() == whole.size()) return value;
        if (keeps_comments(assignment.name)) {
            warnings_.add(
                line.place, "comment",
                fmt::format("the # and what follows it are part of {}; give a comment a line of its own",
                            assignment.name));
            return std::string(whole);
        }
        if (value.empty()) {
            warnings_.add(
                line.place, "comment",
                fmt::format("{0} is empty, because # starts a comment; {0}=#... keeps it", assignment.name));
        }
        return value;
    }

    void warn_of_swallowed_line(const Line& line) {
        for (const std::size_t joint : line.joints) {
            std::string_view rest = std::string_view(line.text).substr(joint);
            const auto assignment = find_assignment(rest);
            const bool assigns = assignment && rest.substr(assignment->value_start, 1) != "=" &&
                                 (rest[0] == '+' || is_submit_command(assignment->name));
            if (std::string_view copy = rest; !assigns && !take_word(copy, "queue")) continue;
            warnings_.add(
                line.place, "backslash",
                fmt::format("a \\ at the end of a line makes {} part of this value; remove it if that "
                            "is not meant",
                            shown(rest)));
            return;
        }
    }

    void assign(const std::string& typed_name, const std::string& value, const Line& line) {
        const std::string name = macros_.expand(typed_name, line.place);
        if (!is_name(name)) refuse_line(line.text, line.place);
        if (same_ignoring_case(name, "queue")) fail(line.place, "queue takes no =", "write queue COUNT");
        if (const std::string_view mark = typography_in(value); !mark.empty()) {
            warnings_.add(
                line.place, "typography",
                fmt::format("{} has {}, which is not a plain quote, dash or space and reaches the job "
                            "as it is; type it again if it was pasted",
                            name, mark));
        }
        macros_.define(name, value, line.place).used = false;
    }

    void queue(std::string_view text, const Place& place, LineReader& lines, std::size_t depth) {
        if (depth > 0)
            fail(place, "an included file or an added line cannot have a queue statement",
                 "move it to the submit file");
        if (!std::exchange(has_queue_, true)) read_added(context_.additions.appended);
        batches_.add(read_queue(text, place, lines, macros_, files_, warnings_));
    }

    // KEYWORD OPTIONS : TEXT
    void run_directive(std::string_view statement, const Place& place, std::size_t depth) {
        const std::size_t colon = statement.find(':');
        if (colon == npos) refuse_line(statement, place);
        std::string_view head = trim(statement.substr(0, colon));
        const auto text = [&] {
            return std::string(trim(macros_.expand(statement.substr(colon + 1), place)));
        };
        if (take_word(head, "include") || take_word(head, "@include")) {
            include(macros_.expand(head, place), text(), place, depth);
        } else if (take_word(head, "warning")) {
            warnings_.add(place, "warning", printable(text()));
        } else if (take_word(head, "error")) {
            fail(place, printable(text()),
                 "this is the file's own check; for a job's stderr, write error = FILE");
        } else if (take_word(head, "use")) {
            fail(place, "grid has no templates", "put the commands in a file, and write include : FILE");
        } else {
            refuse_line(statement, place);
        }
    }

    void include(std::string_view options, const std::string& source, const Place& place, std::size_t depth) {
        if (depth == max_include_depth || ++includes_ > max_includes) {
            fail(place,
                 fmt::format("includes go more than {} deep or number more than {}", max_include_depth,
                             max_includes),
                 "look for a file that includes itself");
        }
        const std::string text = located(place, [&] { return included_text(options, source); });
        read_file_text(text, files_.emplace_back(source), place, depth + 1);
    }

    std::string included_text(std::string_view options, std::string_view source) const {
        const bool is_optional = take_word(options, "ifexist");
        const bool is_command = take_word(options, "command") || source.ends_with('|');
        const bool is_cached = is_command && take_word(options, "into");
        if (options.empty() == is_cached) {
            throw Error{"the words before the colon are not those of an include",
                        "write include [ifexist] [command [into FILE]] : SOURCE"};
        }
        const std::string path = resolve_path(context_.folder, is_cached ? options : source);
        if ((is_cached || !is_command) && kind_of(path, context_) == FileKind::file)
            return text_at(path, context_, max_text_bytes);
        if (!is_command) {
            if (is_optional) return "";
            throw Error{fmt::format("there is no file {} to include", printable(path)),
                        "check its name, or write include ifexist : FILE"};
        }
        if (source.ends_with('|')) source = trim(source.substr(0, source.size() - 1));
        CommandOutput output = run_command(source, context_, max_text_bytes);
        if (!output.succeeded)
            throw Error{fmt::format("{} failed", shown(source)), "run it by hand to see why"};
        if (is_cached) replace_file(path, output.text, 0644);
        return std::move(output.text);
    }

    void warn_of_unused() {
        for (const Macro* macro : macros_.in_order()) {
            if (warnings_.is_full()) return;
            if (macro->used || (macro->name == "Item" && macro->text.empty())) continue;
            const std::string meant = suggestion_for(macro->name);
            std::string advice = "it is not a command, and no job refers to it";
            if (!meant.empty()) advice = fmt::format("did you mean {}?", meant);
            if (same_ignoring_case(meant, macro->name) || lower(macro->name).starts_with("my.")) {
                advice = "it comes after the last queue statement, or does not apply to these jobs";
            }
            warnings_.add(macro->place, macro->name,
                          fmt::format("{} has no effect; {}", shown(macro->name), advice));
        }
    }

    const SubmitContext& context_;
    std::deque<std::string> files_;  // the names that places point into
    Warnings warnings_;
    Macros macros_;
    Batches batches_;
    std::size_t text_bytes_ = 0, includes_ = 0;
    bool has_queue_ = false;
    bool is_script_ = false;  // by its #! line
};

}  // namespace
}  // namespace htcondor

Submission read_htcondor(std::string_view text, const std::string& name, const SubmitContext& context) {
    return htcondor::Reader(name, context).read(text);
}

}  // namespace grid::job
