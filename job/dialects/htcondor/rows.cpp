#include "job/dialects/htcondor/rows.hpp"

#include <algorithm>
#include <set>

#include "base/number.hpp"
#include "base/spelling.hpp"
#include "base/text.hpp"
#include "job/dialects/htcondor/lines.hpp"

namespace grid::job::htcondor {
namespace {

// Programs that write items use this ASCII separator to keep commas and spaces inside fields.
constexpr char unit_separator = '\x1f';
// Enough to tell a column of numbers from one of words.
constexpr std::size_t rows_to_sample = 20;
constexpr std::string_view use_table = "for a spreadsheet's file, write `from table FILE`";

// What splitting a row met between its fields.
struct Gaps {
    std::size_t fields = 0;
    bool comma = false, tab = false, space = false, double_tab = false;
};

Gaps split_loosely(std::string_view row, std::vector<std::string>& fields) {
    Gaps gaps;
    row = trim(row);
    for (std::size_t i = 0; i + 1 < fields.size() && !row.empty(); ++i) {
        const auto end = std::ranges::find_if(row, [](char c) { return c == ',' || is_blank(c); });
        auto next = std::find_if_not(end, row.end(), is_blank);
        const bool comma = next != row.end() && *next == ',';
        const auto tabs = comma ? 0 : std::count(end, next, '\t');
        gaps.space |= !comma && tabs == 0 && next != end;
        gaps.comma |= comma;
        gaps.tab |= tabs > 0;
        gaps.double_tab |= tabs > 1;
        if (comma) next = std::find_if_not(next + 1, row.end(), is_blank);
        fields[gaps.fields++].assign(row.begin(), end);
        row = {next, row.end()};
        if (row.empty() && !comma) return gaps;
    }
    fields[gaps.fields++] = row;
    return gaps;
}

// Removes a quoted field from the start of `row`.
std::string take_quoted_field(std::string_view& row) {
    std::string field;
    for (std::size_t at = 1; at < row.size(); ++at) {
        if (row[at] == '"' && row.substr(++at, 1) != "\"") {
            row.remove_prefix(at);
            return field;
        }
        field += row[at];
    }
    throw Error{fmt::format("the quote in {} is not closed on its line", shown(row)),
                "close it, and take line breaks out of the cells"};
}

bool is_number(std::string_view text) { return parse_number<double>(text).has_value(); }

// The words of a row, however it separates and quotes them.
std::vector<std::string> names_in(std::string_view row) { return split_list(row, ",; \t\"\x1f"); }

bool is_header(const Items& items, const Row& row) {
    return std::ranges::equal(names_in(row.text), items.variables, same_ignoring_case);
}

class RowChecker {
public:
    RowChecker(const Items& items, Warnings& warnings) : items_(items), warnings_(warnings) {}

    // Once for each topic, since a file that is saved the wrong way has the fault on every row.
    void warn(const Row& row, std::string_view topic, std::string_view problem, std::string_view cure) {
        if (!topics_.insert(topic).second) return;
        warnings_.add({items_.file, row.line}, topic,
                      fmt::format("{} {}; {}", shown(row.text), problem, cure));
    }

    void check_table_row(const Row& row) {
        auto fields =
            located({items_.file, row.line}, [&] { return table_fields(row.text, items_.separator); });
        while (fields.size() > wanted() && fields.back().empty()) fields.pop_back();
        check_count(row, fields.size());
        const auto has_decimal_comma = [](std::string field) {
            const auto comma = field.find(',');
            return comma != npos && is_number(field.replace(comma, 1, "."));
        };
        if (std::ranges::any_of(fields, has_decimal_comma)) {
            warn(row, "decimal", "has a number with a comma in it, and the job gets it so",
                 "save numbers with a decimal point and no grouping if the program needs that");
        }
    }

    void check_loose_row(const Row& row) {
        const auto has = [&](char c) { return row.text.find(c) != npos; };
        if (has(unit_separator)) return;
        fields_.assign(wanted(), "");
        const Gaps gaps = split_loosely(row.text, fields_);
        const auto semicolons = static_cast<std::size_t>(std::ranges::count(row.text, ';'));
        const auto starts_quoted = [](const std::string& field) { return field.starts_with('"'); };
        if (row.line == 1 && lower(row.text).starts_with("sep=")) {
            warn(row, "sep", "is a spreadsheet's note of its separator, but makes a job", "remove that line");
        } else if (semicolons > 0 && semicolons + 1 >= wanted() && wanted() > 1) {
            warn(row, "semicolons", "has semicolons, which do not separate items", use_table);
        } else if (has('"') && std::ranges::any_of(fields_, starts_quoted)) {
            warn(row, "quotes", "has quotes, which stay in the values and group nothing", use_table);
        } else if (gaps.space && (gaps.comma || gaps.tab || has_rest(',') || has_rest('\t'))) {
            warn(row, "spaces", "is split at a space as well as at its commas or tabs", use_table);
        } else if ((gaps.comma && has_rest(',')) || (gaps.tab && has_rest('\t')) ||
                   (gaps.tab && gaps.comma)) {
            warn(row, "extra",
                 fmt::format("gives {} the value {}", items_.variables.back(), shown(fields_.back())),
                 "name a variable for each column");
        } else if (gaps.fields < wanted() && (gaps.double_tab || row.text.starts_with('\t'))) {
            warn(row, "tabs", "may have an empty cell, which tabs do not keep", use_table);
        } else {
            check_count(row, gaps.fields);
        }
    }

    // A header that is not quite the variables' names would be run as a job.
    void check_first_row() {
        const Row& first = items_.rows.front();
        const auto names = names_in(first.text);
        const auto is_variable = [&](const std::string& name) {
            const auto is_same = [&](const std::string& variable) {
                return same_ignoring_case(name, variable);
            };
            return std::ranges::any_of(items_.variables, is_same);
        };
        if (std::ranges::any_of(names, is_variable) || heads_a_column_of_numbers()) {
            warn(first, "title", "looks like a header or a title, but makes a job",
                 fmt::format("if it is one, start it with #, or make it exactly `{}`",
                             join(items_.variables, ",")));
        }
    }

private:
    std::size_t wanted() const { return items_.variables.size(); }
    bool has_rest(char c) const { return fields_.back().find(c) != npos; }

    void check_count(const Row& row, std::size_t count) {
        if (count == wanted()) return;
        warn(row, count < wanted() ? "few" : "many",
             fmt::format("has {} values for {} variables", count, wanted()),
             count < wanted() ? "the last ones are empty" : "the last variable takes the rest");
    }

    bool heads_a_column_of_numbers() {
        std::vector<bool> fits(wanted(), items_.rows.size() > 1);
        for (std::size_t i = 0; i < std::min(items_.rows.size(), rows_to_sample); ++i) {
            items_.split(items_.rows[i], fields_);
            for (std::size_t column = 0; column < wanted(); ++column) {
                if (fields_[column].empty() || is_number(fields_[column]) == (i == 0)) fits[column] = false;
            }
        }
        return std::find(fits.begin(), fits.end(), true) != fits.end();
    }

    const Items& items_;
    Warnings& warnings_;
    std::set<std::string_view> topics_;
    std::vector<std::string> fields_;
};

}  // namespace

void Items::split(const Row& row, std::vector<std::string>& fields) const {
    fields.assign(variables.size(), "");
    const char exact = row.text.find(unit_separator) != npos ? unit_separator : separator;
    if (exact == 0) {
        split_loosely(row.text, fields);
        return;
    }
    fields = located({file, row.line}, [&] { return table_fields(row.text, exact); });
    while (fields.size() > variables.size() && fields.back().empty()) fields.pop_back();
    for (std::size_t i = variables.size(); i < fields.size(); ++i)
        fields[variables.size() - 1] += exact + fields[i];
    fields.resize(variables.size());
}

char table_separator(std::string_view row) {
    std::string outside_quotes;
    bool quoted = false;
    for (const char c : row) {
        if (c == '"') quoted = !quoted;
        if (!quoted) outside_quotes += c;
    }
    // Where a comma marks decimals, spreadsheets separate with one of the others.
    for (const char separator : {'\t', ';'}) {
        if (outside_quotes.find(separator) != npos) return separator;
    }
    return ',';
}

std::vector<std::string> table_fields(std::string_view row, char separator) {
    std::vector<std::string> fields;
    for (bool more = true; more;) {
        while (!row.empty() && row[0] != separator && is_blank(row[0])) row.remove_prefix(1);
        std::string field = row.starts_with('"') && separator != unit_separator ? take_quoted_field(row) : "";
        const std::size_t end = row.find(separator);
        fields.push_back(field.append(trim(row.substr(0, end))));
        more = end != npos;
        if (more) row.remove_prefix(end + 1);
    }
    return fields;
}

void tidy_rows(Items& items, Warnings& warnings) {
    RowChecker checker(items, warnings);
    if (items.variables.size() > 1 || items.separator != 0) {
        std::erase_if(items.rows, [&](const Row& row) {
            const bool is_empty = row.text.find_first_not_of(",; \t") == npos;
            if (is_empty) checker.warn(row, "empty", "has no values", "such rows are skipped");
            return is_empty;
        });
    }
    if (items.rows.empty()) return;
    if (is_header(items, items.rows.front())) {
        checker.warn(items.rows.front(), "header", "names the variables", "it is skipped");
        items.rows.erase(items.rows.begin());
    }
    if (!items.rows.empty()) checker.check_first_row();
    const std::string& first_name = items.variables.front();
    for (const Row& row : items.rows) {
        if (const std::string_view mark = typography_in(row.text); !mark.empty()) {
            checker.warn(row, "typography", fmt::format("has {}, which reaches the job as it is", mark),
                         "type it again if it was pasted");
        }
        items.separator == 0 ? checker.check_loose_row(row) : checker.check_table_row(row);
        if (same_ignoring_case(row.text.substr(0, first_name.size()), first_name) && is_header(items, row)) {
            checker.warn(row, "late header",
                         "names the variables, but is not the first row, so it makes a job",
                         "start it, and any title above it, with #");
        }
    }
}

}  // namespace grid::job::htcondor
