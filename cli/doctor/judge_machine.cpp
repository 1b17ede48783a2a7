#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "cli/doctor/judge.h"
#include "cli/plan.h"
#include "cli/terminal.h"

namespace headgate::doctor {
namespace {

using cli::cuda_version_text;
using cli::device_of;
using cli::gibibytes;

// A desktop takes less.
constexpr std::size_t notable_use_bytes = std::size_t{2} << 30;

// Between PCIe 4.0 x4, the usual second slot, and 4.0 x8 or 3.0 x16.
constexpr double slow_link_rate = 10e9;

constexpr const char* install_driver =
    "Install NVIDIA's driver, restart, and check that nvidia-smi works. In a container, "
    "pass --gpus all";

std::string capability_text(int capability) {
  return fmt::format("{}.{}", capability / 10, capability % 10);
}

std::optional<Finding> driver_fault(const Machine& machine, Level level) {
  if (machine.hung) {
    return Finding{level, "driver", "it did not answer in time",
                   "Look for Xid errors with `sudo dmesg`. A card that has fallen off the bus "
                   "needs a restart, and a look at its power cables and riser"};
  }
  if (machine.mismatched) {
    return Finding{machine.cards.empty() ? level : std::min(level, Level::warning), "driver",
                   "its libraries and the kernel's module are of different versions",
                   "Restart the machine, to finish the driver's upgrade"};
  }
  if (machine.cuda_failure.empty()) {
    return std::nullopt;
  }
  const int offered = machine.driver.cuda_version;
  if (machine.build && offered > 0 && offered / 1000 < machine.build->cuda_version / 1000) {
    return Finding{
        level, "driver",
        fmt::format("{} is for CUDA {}, and Headgate was built with {}", machine.driver.version,
                    cuda_version_text(offered), cuda_version_text(machine.build->cuda_version)),
        fmt::format("Upgrade to a driver for CUDA {} or later, or build Headgate with "
                    "an older toolkit",
                    machine.build->cuda_version / 1000)};
  }
  return from_error(level, "driver", machine.cuda_failure, install_driver);
}

std::optional<Finding> judge_slot(const engine::BusSlot& slot) {
  const std::string subject = "the card at " + slot.address;
  if (slot.driver == "nvidia") {
    return std::nullopt;
  }
  if (slot.driver.empty()) {
    return Finding{Level::warning, subject, "no driver holds it",
                   "Install NVIDIA's driver. If it is installed, `sudo dmesg` says why it did not "
                   "load; under Secure Boot it must be signed"};
  }
  if (slot.driver == "vfio-pci") {
    return Finding{Level::note, subject, "it is set aside for a virtual machine",
                   "Run Headgate in that machine, or give the card back to NVIDIA's driver"};
  }
  return Finding{Level::warning, subject, slot.driver + " holds it, and has no CUDA",
                 "Install NVIDIA's driver, blacklist " + slot.driver + ", and restart"};
}

void judge_working_driver(const Machine& machine, Findings& findings) {
  if (machine.nvml_failure.empty()) {
    findings.push_back({Level::ok, "driver",
                        fmt::format("{}, for CUDA up to {}", machine.driver.version,
                                    cuda_version_text(machine.driver.cuda_version))});
  } else {
    findings.push_back({Level::warning, "driver",
                        fmt::format("CUDA works but NVML does not ({}), so the plan takes each "
                                    "card for empty",
                                    machine.nvml_failure),
                        "Install the driver's libnvidia-ml.so.1. In a container, add `utility` to "
                        "NVIDIA_DRIVER_CAPABILITIES"});
  }
  const auto held = std::ranges::count(machine.slots, "nvidia", &engine::BusSlot::driver);
  if (held > std::ssize(machine.cards)) {
    findings.push_back(
        {Level::note, "driver", fmt::format("CUDA sees {} of {} cards", machine.cards.size(), held),
         machine.visible ? "Unset CUDA_VISIBLE_DEVICES to use them all"
                         : "Unless a container hides the others, look for errors with nvidia-smi"});
  }
}

std::string bar_text(std::size_t bytes) {
  return bytes < (1U << 30) ? fmt::format("{} MiB", bytes >> 20) : gibibytes(bytes);
}

// The link as it is, or will be, under load.
struct Link {
  explicit Link(const CardFacts& card)
      : generation(card.link.awake ? card.link.generation : card.link.top_generation) {
    const bool slot_agrees = card.slot.lanes > 0 && card.slot.lanes == card.link.lanes;
    lanes = card.link.awake || slot_agrees ? card.link.lanes : card.link.top_lanes;
  }

  // In bytes a second each way; 0 if it is not known.
  double rate() const {
    constexpr std::array per_lane{0.0, 0.25e9, 0.5e9, 0.985e9, 1.969e9, 3.938e9, 7.563e9};
    return lanes * per_lane.at(std::clamp<int>(generation, 0, per_lane.size() - 1));
  }

  std::string text() const { return fmt::format("PCIe {}.0 x{}", generation, lanes); }

  int generation;
  int lanes;
};

Finding describe(const CardFacts& card) {
  std::string text =
      fmt::format("{}, {} free of {}, compute capability {}", card.name, gibibytes(card.free_bytes),
                  gibibytes(card.memory_bytes), capability_text(card.compute_capability));
  if (const Link link(card); link.rate() > 0) {
    text += ", " + link.text();
  }
  if (card.link.bar_bytes > 0) {
    text += ", a BAR of " + bar_text(card.link.bar_bytes);
  }
  return {Level::ok, device_of(card), text};
}

// Code runs on later cards of its own major version. For others the driver translates its PTX.
std::optional<Finding> judge_kernels(const CardFacts& card, const engine::CudaBuild& build) {
  const int own = card.compute_capability;
  if (own < engine::least_compute_capability) {
    return Finding{Level::warning, device_of(card),
                   "it is too old for Headgate's engines, which need compute capability " +
                       capability_text(engine::least_compute_capability),
                   "Run llama.cpp on it, and list that as an engine of `type: openai`"};
  }
  const auto runs = [own](int built) { return built <= own && built / 10 == own / 10; };
  if (std::ranges::any_of(build.architectures, runs)) {
    return std::nullopt;
  }
  const bool translates = std::ranges::min(build.architectures) <= own;
  return Finding{
      translates ? Level::warning : Level::problem, device_of(card),
      fmt::format("the kernels are built for sm_{}, so {}", fmt::join(build.architectures, ", sm_"),
                  translates ? "the driver must translate them as an engine starts"
                             : "they cannot run on it"),
      fmt::format("Build Headgate again with this card in the machine, or with {} in "
                  "HEADGATE_CUDA_ARCHITECTURES",
                  own)};
}

std::optional<Finding> judge_link(const CardFacts& card, bool in_group) {
  const Link link(card);
  const engine::CardLink& now = card.link;
  if (link.rate() > 0 && link.generation < now.top_generation) {
    return Finding{Level::warning, device_of(card),
                   fmt::format("at work its link is {}, though card and slot have {}.0",
                               link.text(), now.top_generation),
                   "Reseat the card, try it without a riser, and look at the slot's speed in the "
                   "firmware's settings"};
  }
  if (link.rate() > 0 && link.rate() < slow_link_rate) {
    return Finding{
        in_group ? Level::warning : Level::note, device_of(card),
        fmt::format("its link, {}, carries {:.1f} GB/s at most. {}", link.text(), link.rate() / 1e9,
                    in_group ? "The cards of its group wait for that in every layer"
                             : "That slows loading and the host cache, but not generation"),
        in_group ? "Move it to a wider slot, or give each card an engine of its own"
                 : "Move it to a wider slot, if there is one"};
  }
  if (now.lanes > 0 && now.lanes < link.lanes) {
    return Finding{Level::note, device_of(card),
                   fmt::format("it is idle and uses {} of {} lanes, perhaps only to save power",
                               now.lanes, link.lanes),
                   "Run this again while the card works"};
  }
  return std::nullopt;
}

std::optional<Finding> judge_use(const CardFacts& card) {
  const std::size_t used = card.memory_bytes - std::min(card.free_bytes, card.memory_bytes);
  if (used < notable_use_bytes) {
    return std::nullopt;
  }
  return Finding{Level::note, device_of(card), gibibytes(used) + " of its memory is in use",
                 "Unless that is Headgate's own engine, close what nvidia-smi lists, for a longer "
                 "context"};
}

// A direct path over NVLink needs no BAR, so one that works settles the matter.
std::optional<Finding> judge_bar(const CardFacts& card, const Group& group) {
  const bool failed = group.trial && group.trial->peer_failure;
  const bool works = group.trial && group.trial->direct_paths > 0 && !failed;
  if (works || card.link.bar_bytes == 0 || card.link.bar_bytes >= card.memory_bytes) {
    return std::nullopt;
  }
  return Finding{failed ? Level::warning : Level::note, device_of(card),
                 fmt::format("its BAR of {} does not cover its memory, which a GeForce card needs "
                             "for direct copies over PCIe",
                             bar_text(card.link.bar_bytes)),
                 "Turn on Above 4G Decoding and Resizable BAR in the firmware's settings, and turn "
                 "off CSM. An early RTX 30 card also needs a new VBIOS"};
}

std::optional<Finding> judge_likeness(const Machine& machine, const Group& group) {
  const CardFacts& first = machine.cards[group.cards.front()];
  const auto other = std::ranges::find_if(
      group.cards, [&](int card) { return !cli::alike(first, machine.cards[card]); });
  if (other == group.cards.end()) {
    return std::nullopt;
  }
  const auto label = [](const CardFacts& card) {
    return fmt::format("{} ({}, {}, {:.0f} GB/s)", device_of(card), card.name,
                       gibibytes(card.memory_bytes), card.memory_bandwidth / 1e9);
  };
  return Finding{Level::warning, group.name,
                 fmt::format("{} and {} are unlike. Each takes an equal share, so the slowest sets "
                             "the pace and the smallest the context",
                             label(first), label(machine.cards[*other])),
                 "If the model fits on each, give each an engine of its own"};
}

Finding judge_paths(const Machine& machine, const Group& group) {
  if (!group.trial) {
    return {Level::note, group.name, "direct copies were not tried, since a card is nearly full",
            "Free the cards, as with `headgate pause`, and run this again"};
  }
  if (const auto& failure = group.trial->peer_failure) {
    const bool translated = std::ranges::any_of(
        group.cards, [&](int card) { return machine.cards[card].slot.translated; });
    return {
        Level::warning, group.name,
        *failure + ". An engine then exchanges data through host memory, which is slower",
        fmt::format("{}Turn off PCIe ACS in the firmware's settings. Or set NCCL_P2P_DISABLE=1, "
                    "which spares each start this trial",
                    translated ? "The IOMMU remaps these cards: boot with iommu=pt. " : "")};
  }
  if (group.trial->direct_paths == 0) {
    return {Level::note, group.name,
            "the driver offers no direct path, so data goes through host memory",
            "That is usual for GeForce cards. An NVLink bridge, where they take one, gives a path"};
  }
  return {Level::ok, group.name,
          fmt::format("a real copy arrived intact over each of the {} direct paths, of {} possible",
                      group.trial->direct_paths, group.cards.size() * (group.cards.size() - 1))};
}

void add(Findings& findings, std::optional<Finding> finding) {
  if (finding) {
    findings.push_back(*std::move(finding));
  }
}

}  // namespace

Finding judge_host(const Machine& machine) {
  return {Level::ok, "host",
          fmt::format("{}; {} free of {}", machine.processor, gibibytes(machine.free_host_bytes),
                      gibibytes(machine.host_bytes))};
}

Findings judge_driver(const Machine& machine, bool needs_cards) {
  if (!machine.has_card) {
    return {{Level::note, "cards", "there is no NVIDIA card, so engines here run on the CPU",
             "For another maker's card, run vLLM, SGLang or llama.cpp on it, and list that as an "
             "engine of `type: openai`"}};
  }
  Findings findings;
  if (auto fault = driver_fault(machine, needs_cards ? Level::problem : Level::note)) {
    add(findings, std::move(fault));
  } else {
    judge_working_driver(machine, findings);
  }
  for (const engine::BusSlot& slot : machine.slots) {
    add(findings, judge_slot(slot));
  }
  return findings;
}

Findings judge_cards(const Machine& machine, std::span<const Group> groups) {
  Findings findings;
  for (const CardFacts& card : machine.cards) {
    const auto group = std::ranges::find_if(
        groups, [&](const Group& its) { return std::ranges::count(its.cards, card.ordinal) > 0; });
    add(findings, describe(card));
    add(findings, machine.build ? judge_kernels(card, *machine.build) : std::nullopt);
    add(findings, judge_use(card));
    add(findings, judge_link(card, group != groups.end()));
    add(findings, group != groups.end() ? judge_bar(card, *group) : std::nullopt);
  }
  return findings;
}

Findings judge_group(const Machine& machine, const Group& group) {
  Findings findings;
  add(findings, judge_likeness(machine, group));
  add(findings, judge_paths(machine, group));
  if (group.trial && !group.trial->nccl.empty()) {
    findings.push_back({Level::ok, group.name, group.trial->nccl + " is installed"});
  } else if (group.trial && !group.trial->nccl_failure.empty()) {
    findings.push_back(
        from_error(Level::warning, group.name, group.trial->nccl_failure, "Install libnccl2"));
    findings.back().text += ", so an engine runs without CUDA graphs, which is slower";
  }
  return findings;
}

}  // namespace headgate::doctor
