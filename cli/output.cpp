#include "cli/output.hpp"

#include <atomic>
#include <cstdio>

#include "base/text.hpp"

namespace grid::cli {
namespace {

constexpr std::string_view erase_line = "\r\x1b[K";
std::atomic<bool> status_shown = false;
std::atomic<std::uint64_t> messages = 0;

// One write, so that lines from two threads do not mix; after stdout, so that a terminal shows them in order.
void write_message(const std::string& lines) {
    ++messages;
    std::fflush(stdout);
    std::fputs(fmt::format("{}{}", status_shown.exchange(false) ? erase_line : "", lines).c_str(), stderr);
}

}  // namespace

void print(std::string_view text) {
    if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size()) throw os_error("write the output");
}

void flush_output() {
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) throw os_error("write the output");
}

void say(std::string_view text) { write_message(fmt::format("grid: {}\n", printable(text))); }

void show_status(std::string_view line) {
    if (!status_shown.exchange(!line.empty()) && line.empty()) return;
    std::fflush(stdout);
    std::fputs(fmt::format("\r{}\x1b[K", line).c_str(), stderr);
}

std::uint64_t messages_said() { return messages; }

void warn(std::string_view text) {
    if (!text.empty()) say(fmt::format("warning: {}", text));
}

void warn_if_stale(std::string_view warning) {
    static std::atomic<bool> shown = false;
    if (!warning.empty() && !shown.exchange(true)) warn(warning);
}

int report(const Error& error) {
    const std::string cure = error.cure.empty() ? "" : fmt::format("      {}\n", printable(error.cure));
    write_message(fmt::format("grid: {}\n{}", printable(error.message), cure));
    if (error.code == "no_node" || error.code == "unavailable") return exit_unavailable;
    if (error.code == "timeout") return exit_timeout;
    return error.code == "usage" ? exit_usage : exit_failed;
}

Error usage_error(std::string message, std::string cure) {
    return {std::move(message), std::move(cure), "usage"};
}

std::string counted(std::uint64_t count, std::string_view noun) {
    return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace grid::cli
