// Whether the engines fit, by the same plan as `headgate serve` makes. It reads the heads of the
// models' files, and loads and downloads nothing.
#pragma once

#include <vector>

#include "cli/doctor/finding.h"
#include "cli/doctor/machine.h"
#include "cli/selection.h"

namespace headgate::doctor {

// Of those on this machine.
Findings fit_engines(const Machine& machine, const std::vector<config::Engine>& engines);

// Gives the `engines` that it plans for the selection's model.
Findings fit_model(const Machine& machine, const cli::Selection& selection,
                   std::vector<config::Engine>& engines);

// Finds nothing if they fit together.
Findings fit_host_caches(const Machine& machine, const std::vector<config::Engine>& engines);

}  // namespace headgate::doctor
