// How a script's directives are found, and split into words.

#include <fmt/format.h>
#include <span>
#include "base/spelling.hpp"
#include "job/dialects/htcondor/lines.hpp"
#include "job/dialects/openpai/protocol.hpp"
#include "job/dialects/scripts/script.hpp"

namespace grid::job::scripts {
namespace {

using htcondor::is_blank;

std::string_view mark_of(ScriptDialect dialect) {
    return dialect == ScriptDialect::lsf ? "#BSUB" : "#SBATCH";
}

bool is_directive(std::string_view line, ScriptDialect dialect) {
    const std::string_view mark = mark_of(dialect);
    if (!same_ignoring_case(line.substr(0, mark.size()), mark)) return false;
    const std::string_view rest = line.substr(mark.size());
    // With a no-break space it is refused, rather than lost as a comment.
    if (rest.starts_with("\u00a0")) return true;
    return !rest.empty() && is_blank(rest.front()) && (line.starts_with(mark) || trim(rest).starts_with('-'));
}

// With a shell's quotes and comments, and none of its expansions.
Words words_of(std::string_view text) {
    Words words;
    char quote = 0;
    bool in_word = false;
    for (std::size_t at = 0; at < text.size(); ++at) {
        const char letter = text[at];
        if (quote == 0 && !in_word && letter == '#') break;
        if (quote == 0 && is_blank(letter)) {
            in_word = false;
            continue;
        }
        if (!std::exchange(in_word, true)) words.emplace_back();
        if (letter == quote || (quote == 0 && (letter == '"' || letter == '\''))) {
            quote = quote == 0 ? letter : '\0';
        } else {
            words.back() += letter == '\\' && quote != '\'' && at + 1 < text.size() ? text[++at] : letter;
        }
    }
    if (quote != 0) throw Error{"a quote is never closed", fmt::format("add a {}", quote)};
    return words;
}

void take_directive(std::string_view text, Wishes& wishes) {
    const Words words = words_of(text);
    const Words rest = wishes.dialect == ScriptDialect::lsf ? take_dashed_options(lsf_options(wishes), words)
                                                            : take_long_options(slurm_options(wishes), words);
    if (!rest.empty())
        throw Error{htcondor::shown(rest.front()) + " is not an option",
                    "put quotes around a value that has spaces, and none around ="};
    if (const std::string_view mark = typography_in(join(words, " ")); !mark.empty())
        wishes.warnings.push_back(fmt::format(
            "this directive has {}, which is taken as part of a value; type it again if it was pasted",
            mark));
}

}  // namespace

ScriptDialect dialect_of(std::string_view text) {
    if (text.find('\0') != std::string_view::npos) return ScriptDialect::none;
    if (!text.starts_with("#!") && openpai::is_protocol(text)) return ScriptDialect::openpai;
    htcondor::LineReader lines(text, "");
    ScriptDialect found = ScriptDialect::none;
    while (auto line = lines.next_physical()) {
        std::string_view rest = trim(*line);
        for (const ScriptDialect dialect : {ScriptDialect::slurm, ScriptDialect::lsf}) {
            if (found == ScriptDialect::none && is_directive(rest, dialect)) found = dialect;
        }
        // To a submit file, a directive is a comment.
        const bool is_statement = !rest.empty() && !rest.starts_with('#');
        if (is_statement &&
            (found == ScriptDialect::none || (htcondor::take_word(rest, "queue") && !rest.starts_with('='))))
            return ScriptDialect::none;
    }
    return found;
}

std::string read_script(std::string_view text, const std::string& name, Wishes& wishes) {
    htcondor::LineReader lines(text, name);
    if (text.size() > max_script_bytes)
        throw Error{fmt::format("{} is longer than {}", printable(name), format_size(max_script_bytes)),
                    "keep its data in another file", "too_large"};
    std::string script;
    bool has_begun = false, has_warned = false;
    while (const auto line = lines.next_physical()) {
        const std::string_view words = trim(*line);
        if (script.empty() && words.empty()) continue;  // #! must come first
        script.append(line->substr(0, line->ends_with('\r') ? line->size() - 1 : line->size())) += '\n';
        has_begun = has_begun || (!words.empty() && !words.starts_with('#'));
        if (!is_directive(words, wishes.dialect)) continue;
        if (has_begun) {
            if (!std::exchange(has_warned, true))
                wishes.warnings.push_back(
                    lines.place().text() +
                    ": this directive has no effect, since it follows the first command");
            continue;
        }
        const std::size_t known = wishes.warnings.size();
        try {
            take_directive(words.substr(mark_of(wishes.dialect).size()), wishes);
        } catch (const Error& error) {
            htcondor::fail(lines.place(), error.message, error.cure);
        }
        for (std::string& warning : std::span(wishes.warnings).subspan(known))
            warning.insert(0, lines.place().text() + ": ");
    }
    if (!has_begun)
        throw Error{printable(name) + " has no command", "add what the job is to run, below the directives"};
    return script;
}

}  // namespace grid::job::scripts
