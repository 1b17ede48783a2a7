#include "bench/statistics.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace headgate::bench {

std::optional<Summary> summarise(std::vector<double> values) {
  if (values.empty()) {
    return std::nullopt;
  }
  std::ranges::sort(values);
  const std::size_t count = values.size();
  Summary summary{.median = std::midpoint(values[(count - 1) / 2], values[count / 2])};
  const double mean = std::reduce(values.begin(), values.end()) / static_cast<double>(count);
  if (count > 1 && mean != 0) {
    double squares = 0;
    for (const double value : values) {
      squares += (value - mean) * (value - mean);
    }
    summary.cv = std::sqrt(squares / static_cast<double>(count - 1)) / mean;
  }
  return summary;
}

}  // namespace headgate::bench
