// Shares a pass's attention evenly among a fixed number of blocks, from positions that only the
// card knows.
//
// The query heads of one key head, token by token, are the rows of one matrix. An item is a stretch
// of those rows with all the pages that it sees. The items' pages are laid end to end on a line,
// each as long as it takes to attend to, and every block takes an equal length of that line. So a
// long context is split among many blocks, a block may serve many short ones, and all end together.
#pragma once

#include <climits>

#include "engines/common/cuda/attention_job.cuh"

namespace headgate::engine::cuda::attention {

// Up to this many rows keep each of a multiprocessor's four tensor cores busy with one warp, about
// as long as a page takes to arrive. More take twice as long.
inline constexpr int light_rows = 64;

// What a block does of one item.
struct Part {
  Stretch rows;
  int kv_head;
  int first_page;  // there may be no pages
  int end_page;
  Split split;  // of the first row
  int ordinal;  // among the item's parts
  int done;     // of the block's length, after this part; 0 if it has none
  int left;
};

class Item {
 public:
  // With the first key head.
  __device__ Item(const Job& job, int stretch)
      : rows(job.step.stretch(stretch, job.block_rows, job.group)),
        weight(rows.count > light_rows ? 2 : 1) {
    if (rows.count > 0) {
      const int last_token = (rows.first + rows.count - 1) / job.group;
      first_page = job.visible(rows.sequence, rows.first / job.group).first / page_tokens;
      length =
          (job.visible(rows.sequence, last_token).last / page_tokens + 1 - first_page) * weight;
    }
  }

  // A warp finds the item that holds a point of the line. Past the line, `start` is its length.
  __device__ static Item at(const Job& job, int point) {
    const int stretches = job.step.stretches(job.block_rows, job.group);
    int passed = 0;
    for (int first = 0;; first += warp_lanes) {
      Item item(job, first + lane_index());
      const int own = item.length * job.operation.shape.kv_heads;
      const int end = passed + running_sum(own);
      passed = __shfl_sync(all_lanes, end, warp_lanes - 1);
      if (point < passed) {
        const int lane = __ffs(static_cast<int>(__ballot_sync(all_lanes, point < end))) - 1;
        const int start = __shfl_sync(all_lanes, end - own, lane);
        item = Item(job, first + lane);
        item.kv_head = (point - start) / item.length;
        item.start = start + item.kv_head * item.length;
        return item;
      }
      if (first + warp_lanes >= stretches) {
        item.start = passed;
        return item;
      }
    }
  }

  __device__ int end() const { return start + length; }
  __device__ int page_at(int point) const { return first_page + ceil_div(point - start, weight); }

  Stretch rows;
  int weight;  // the length of a page
  int first_page = 0;
  int length = 0;
  int kv_head = 0;
  int start = 0;
};

// A warp finds the block's next part. A block that begins inside an item leaves that one for last:
// blocks then go through the pages of a prefill side by side, and find them in L2.
__device__ inline Part next_part(const Job& job, int done) {
  const int block = static_cast<int>(blockIdx.x);
  const int line = Item::at(job, INT_MAX).start;
  const int share = ceil_div(line, static_cast<int>(gridDim.x));
  const int begin = block * share;
  const int end = min(begin + share, line);
  if (begin >= end) {
    return {};
  }
  Item item = Item::at(job, begin);
  const int postponed = item.start < begin && item.end() < end ? item.end() - begin : 0;
  const int from = begin + (postponed + done) % (end - begin);
  if (from != begin) {
    item = Item::at(job, from);
  }
  const int to = min(item.end(), end);
  // An item of n parts takes n of the 2 × (n − 1) slots that start at twice its first block.
  const int first_block = item.start / share;
  return {.rows = item.rows,
          .kv_head = item.kv_head,
          .first_page = item.page_at(from),
          .end_page = item.page_at(to),
          .split = {2 * first_block * job.block_rows, (item.end() - 1) / share - first_block + 1},
          .ordinal = block - first_block,
          .done = done + to - from,
          .left = end - begin - (done + to - from)};
}

}  // namespace headgate::engine::cuda::attention
