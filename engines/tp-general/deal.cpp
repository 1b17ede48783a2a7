#include "engines/tp-general/deal.h"

#include <algorithm>

#include "engines/common/arithmetic.h"

namespace headgate::engine {
namespace {

constexpr int least_piece = 32;

// With this many whole blocks for each rank, one more is not worth cutting.
constexpr int plenty_of_blocks = 8;

// The ranks form a team for each of `teams` things.
struct TeamPlace {
  int index = 0;
  Member place;  // within the team
};

TeamPlace team_of(Member place, int teams) {
  for (int index = 0;; ++index) {
    if (const Run ranks = deal(place.ranks, {index, teams}); place.rank < ranks.end()) {
      return {index, {place.rank - ranks.first, ranks.count}};
    }
  }
}

}  // namespace

Run deal(int count, Member place, int unit) {
  const int units = ceil_div(count, unit);
  const auto start = [&](int rank) {
    const int before = units / place.ranks * rank + std::min(rank, units % place.ranks);
    return std::min(before * unit, count);
  };
  return {start(place.rank), start(place.rank + 1) - start(place.rank)};
}

Heads deal_heads(int groups, int members, int together, Member place) {
  if (groups >= place.ranks) {
    const Member first{0, place.ranks};
    const bool as_good = ceil_div(groups, together) >= place.ranks &&
                         deal(groups, first, together) == deal(groups, first);
    return {deal(groups, place, as_good ? together : 1), {0, members}};
  }
  const TeamPlace team = team_of(place, groups);
  const Run own = deal(members, team.place);
  return {{team.index, own.count > 0 ? 1 : 0}, own};
}

std::vector<Run> deal_columns(int columns, int block, Member place) {
  const int each = columns / block / place.ranks * block;
  const int rest = each * place.ranks;
  if (each >= plenty_of_blocks * block || rest == columns) {
    return {deal(columns, place, block)};
  }
  const TeamPlace team = team_of(place, ceil_div(columns - rest, block));
  const int first = rest + team.index * block;
  const Run piece = deal(std::min(block, columns - first), team.place, least_piece);
  return {{each * place.rank, each}, {first + piece.first, piece.count}};
}

}  // namespace headgate::engine
