// The tests that every device passes. Link headgate_conformance and write
//   INSTANTIATE_TEST_SUITE_P(Name, Conformance, testing::Values(DeviceUnderTest{"name", open}));
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <ostream>
#include <string>

#include "engines/common/device/checks.h"

namespace headgate::engine {

struct DeviceUnderTest {
  std::string name;
  // Null where this machine lacks the hardware: the tests are then skipped.
  std::function<std::unique_ptr<Device>()> open;

  friend std::ostream& operator<<(std::ostream& out, const DeviceUnderTest& device) {
    return out << device.name;
  }
};

class Conformance : public testing::TestWithParam<DeviceUnderTest> {
 protected:
  void SetUp() override;
  void expect_passes(const Check& check);

  std::unique_ptr<Device> device_;
};

}  // namespace headgate::engine
