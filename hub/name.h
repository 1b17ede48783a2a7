// Names from the user and from the hub, and the checks that make them safe in a path or a URL.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace headgate::hub {

struct ModelName {
  std::string repository;  // "owner/name"
  std::string revision = "main";
  std::string quantisation;  // empty for safetensors
};

// None unless `text` is owner/name[@revision][:quantisation].
std::optional<ModelName> parse_name(std::string_view text);

// Whether a path stays inside the folder that it is joined to, and can be shown as it is.
bool is_safe_path(std::string_view path);

bool is_hex(std::string_view text, std::size_t digits);
inline constexpr std::size_t sha1_digits = 40;

// A server's text, cut short and made harmless to a terminal.
std::string excerpt(std::string_view said);

}  // namespace headgate::hub
