// Reads a tensor that is stored transposed: each of its lines holds one piece of every row of our
// matrix. The few rows that a device asks for are only some dozens of bytes in each of thousands of
// lines, too little for a system call each. So rows are fetched a wide strip at a time, which the
// reading threads load together and which is freed once all its rows have been visited.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "engines/common/checkpoint/tensor.h"

namespace headgate::engine {

struct Lines {
  const std::uint8_t* data = nullptr;
  std::size_t count = 0;
  std::size_t stride = 0;  // bytes
};

class Strips {
 public:
  // Gets a strip, the first row wanted in it, how many, and how many came from earlier strips.
  using Visitor = std::function<void(const Lines& lines, int first, int count, std::size_t done)>;

  // `tensor` has two dimensions, and each of its lines covers `rows` rows at 4 to 32 bits a row.
  Strips(Tensor tensor, int rows);

  // Threads may call this at once, and for any rows.
  void visit(int first_row, int count, const Visitor& visitor) const;

 private:
  struct Strip;

  std::shared_ptr<Strip> claim(int index, int rows) const;
  void load(Strip& strip, int index, int first_piece) const;

  Tensor tensor_;
  int rows_;
  int row_bits_;
  int strip_rows_;
  mutable std::mutex mutex_;
  mutable std::vector<std::shared_ptr<Strip>> strips_;
};

}  // namespace headgate::engine
