// Runs a parsed template. Any number of threads can run the same program, each with its own heap.
#pragma once

#include "gateway/text/jinja/syntax.h"

namespace headgate::text::jinja {

// The result points into the heap, the program and the variables. Throws TemplateError, or
// TemplateRefusal if the template raises.
String render(const Program& program, const Dict& variables, Heap& heap);

}  // namespace headgate::text::jinja
