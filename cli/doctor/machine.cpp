#include "cli/doctor/machine.h"

#include <unistd.h>

#include <algorithm>
#include <future>
#include <thread>

#include "engines/common/cpu/device.h"
#include "engines/common/device/host_limits.h"

namespace headgate::doctor {
namespace {

// A context and the pattern that is copied, with room to spare. Less could starve a running engine.
constexpr std::size_t trial_bytes = std::size_t{1} << 30;

// For the trial to end its child, after its own deadline.
constexpr std::chrono::seconds trial_grace{10};

// A call into the driver cannot be interrupted, so one that is late is left behind, and `work` must
// own what it uses.
template <class Work>
auto within(std::chrono::milliseconds patience, Work work) {
  std::packaged_task task(std::move(work));
  auto result = task.get_future();
  std::thread(std::move(task)).detach();
  return result.wait_for(patience) == std::future_status::ready ? std::optional(result.get())
                                                                : std::nullopt;
}

Machine with_driver_facts(Machine machine) {
  const engine::Nvml nvml;
  machine.driver = nvml.driver();
  machine.nvml_failure = nvml.failure();
  machine.mismatched = nvml.mismatched();
  try {
    machine.build = engine::cuda_build();
    for (const engine::Card& card : engine::list_cards()) {
      const auto slot = std::ranges::find(machine.slots, card.address, &engine::BusSlot::address);
      machine.cards.push_back(
          {card, nvml.link(card.uuid), slot != machine.slots.end() ? *slot : engine::BusSlot()});
    }
  } catch (const std::exception& error) {
    machine.cuda_failure = error.what();
  }
  return machine;
}

}  // namespace

Machine inspect_machine(bool with_cards, std::chrono::milliseconds patience) {
  Machine machine{
      .processor = engine::open_cpu_device()->description(),
      .host_bytes = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)),
      .free_host_bytes = engine::free_host_bytes(),
      .has_card = with_cards && engine::has_nvidia_card("/")};
  if (!machine.has_card) {
    return machine;
  }
  machine.slots = engine::list_slots("/");
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) {
    machine.visible = visible;
  }
  const auto answered = within(patience, [machine] { return with_driver_facts(machine); });
  machine.hung = true;
  return answered.value_or(machine);
}

std::optional<engine::ExchangeTrial> try_group(const Machine& machine, const Group& group,
                                               std::chrono::milliseconds patience) {
  const auto is_full = [&](int card) { return machine.cards[card].free_bytes < trial_bytes; };
  if (std::ranges::any_of(group.cards, is_full)) {
    return std::nullopt;
  }
  try {
    return within(patience + trial_grace,
                  [cards = group.cards, patience] {
                    return engine::try_cuda_exchange(cards, patience);
                  })
        .value_or(engine::ExchangeTrial{.peer_failure = "the driver did not answer about them"});
  } catch (const std::exception& error) {
    return engine::ExchangeTrial{.peer_failure = error.what()};
  }
}

}  // namespace headgate::doctor
