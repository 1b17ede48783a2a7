#include "engines/common/checkpoint/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <system_error>

namespace headgate::engine {

static_assert(std::endian::native == std::endian::little, "checkpoints are little-endian");

// O_NONBLOCK keeps a named pipe from hanging the call; it has no effect on a regular file.
File::File(const std::filesystem::path& path)
    : name_(path.string()), descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) {
    refuse("cannot open {}: {}", name_, std::generic_category().message(errno));
  }
  struct stat status = {};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    refuse("{} is not a regular file", name_);
  }
  size_ = status.st_size;
}

File::~File() {
  close(descriptor_);
}

void File::read(std::uint64_t offset, std::span<std::uint8_t> out) const {
  while (!out.empty()) {
    const ssize_t count = pread(descriptor_, out.data(), out.size(), static_cast<off_t>(offset));
    if (count > 0) {
      offset += count;
      out = out.subspan(count);
    } else if (count == 0) {
      refuse("{} was truncated while it was being read: byte {} of {} is gone", name_, offset,
             size_);
    } else if (errno != EINTR) {
      refuse("cannot read {}: {}", name_, std::generic_category().message(errno));
    }
  }
}

std::string read_text(const std::filesystem::path& path) {
  const File file(path);
  if (file.size() > max_text_bytes) {
    refuse("{} has {} bytes; the limit is {}", file.name(), file.size(), max_text_bytes);
  }
  std::string text(file.size(), '\0');
  file.read(0, bytes_of(text));
  if (text.starts_with("\xEF\xBB\xBF")) {
    text.erase(0, 3);
  }
  return text;
}

}  // namespace headgate::engine
