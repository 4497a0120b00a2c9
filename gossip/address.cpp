#include "gossip/address.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <fstream>
#include <memory>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/text.hpp"

namespace grid::gossip {
namespace {

constexpr const char* loopback_ip = "127.0.0.1";

in_addr parse_ip(const std::string& ip) {
    in_addr parsed{};
    if (ip.find('\0') != std::string::npos || inet_pton(AF_INET, ip.c_str(), &parsed) != 1) {
        throw Error{fmt::format("\"{}\" is not an IPv4 address", printable(ip)),
                    "write it in numbers, as in 192.168.1.20:7618; `ip -4 address` lists a machine's own"};
    }
    return parsed;
}

std::uint16_t parse_port(std::string_view text) {
    std::uint16_t port = 0;
    const auto [end, problem] = std::from_chars(text.begin(), text.end(), port);
    if (problem != std::errc{} || end != text.end()) {
        throw Error{fmt::format("\"{}\" is not a port", printable(text)),
                    "use a number up to 65535, as in 192.168.1.20:7618"};
    }
    return port;
}

std::string text_of(const sockaddr_in& address) {
    std::array<char, INET_ADDRSTRLEN> text{};
    return inet_ntop(AF_INET, &address.sin_addr, text.data(), text.size());
}

bool is_container_bridge(std::string_view name) {
    constexpr std::array prefixes{"docker", "virbr", "podman", "cni", "lxcbr", "lxdbr", "incusbr", "flannel"};
    // Docker names a network's bridge br- and twelve hex digits; br0 or br-lan is somebody's real network.
    if (name.starts_with("br-") && name.size() == IFNAMSIZ - 1) return true;
    return std::ranges::any_of(prefixes, [&](const char* prefix) { return name.starts_with(prefix); });
}

std::vector<Interface> running_interfaces() {
    ifaddrs* first = nullptr;
    if (getifaddrs(&first) != 0) throw os_error("list the network interfaces", "pass --listen IP:PORT");
    const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
    std::vector<Interface> interfaces;
    for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
        if (each->ifa_addr == nullptr || each->ifa_addr->sa_family != AF_INET) continue;
        if ((each->ifa_flags & IFF_UP) == 0 || (each->ifa_flags & IFF_LOOPBACK) != 0) continue;
        interfaces.push_back(
            {each->ifa_name, text_of(*reinterpret_cast<const sockaddr_in*>(each->ifa_addr))});
    }
    return interfaces;
}

// The kernel lists the routes to one destination best first.
std::string default_route_interface() {
    constexpr std::size_t mask_column = 7;
    std::ifstream routes("/proc/net/route");
    for (std::string line; std::getline(routes, line);) {
        const std::vector<std::string> columns = split_list(line, "\t");
        if (columns.size() > mask_column && columns[mask_column] == "00000000") return columns[0];
    }
    return {};
}

}  // namespace

Address parse_address(std::string_view text) {
    text = trim(text);
    const std::size_t colon = text.rfind(':');
    Address address{.ip = std::string(text.substr(0, colon))};
    if (colon == 0) address.ip = any_ip;
    if (same_ignoring_case(address.ip, "localhost")) address.ip = loopback_ip;
    parse_ip(address.ip);
    if (colon != std::string_view::npos) address.port = parse_port(text.substr(colon + 1));
    return address;
}

std::string ip_towards(const std::string& ip) {
    // Connecting a datagram socket only chooses its route.
    sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(default_port), .sin_addr = parse_ip(ip)};
    auto* const generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    const Fd probe{socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
    if (!probe || connect(probe.get(), generic, size) != 0 || getsockname(probe.get(), generic, &size) != 0) {
        throw os_error("find a route to " + ip, "connect this machine to the pool's network");
    }
    return text_of(address);
}

std::string choose_ip(const std::vector<Interface>& interfaces, std::string_view default_route) {
    const Interface* first = nullptr;
    for (const Interface& each : interfaces) {
        if (is_container_bridge(each.name)) continue;
        if (each.name == default_route) return each.ip;
        if (first == nullptr) first = &each;
    }
    return first != nullptr ? first->ip : loopback_ip;
}

std::string own_ip() { return choose_ip(running_interfaces(), default_route_interface()); }

}  // namespace grid::gossip
