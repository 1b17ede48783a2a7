// From a template's source to its syntax tree.
#pragma once

#include <memory>
#include <string_view>

#include "gateway/text/jinja/syntax.h"

namespace headgate::text::jinja {

// Throws TemplateError.
std::unique_ptr<const Program> parse(std::string_view source);

}  // namespace headgate::text::jinja
