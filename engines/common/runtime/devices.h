// Opens a device by the name that users give it.
#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "engines/common/device/device.h"

namespace headgate::engine {

// "cpu" or "cuda:N". CPU devices with the same `core_board` share the cores (cpu/core_share.h).
std::unique_ptr<Device> open_device(std::string_view name,
                                    const std::filesystem::path& core_board = {});

}  // namespace headgate::engine
