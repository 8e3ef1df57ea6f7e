// What Brazen makes of a machine, from made-up copies of /proc and /sys.

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <random>

#include "core/system/cgroup.h"
#include "core/system/cores.h"

namespace brazen {
namespace {

class Machine : public testing::Test {
 protected:
  Machine() { EXPECT_NE(mkdtemp(root_.data()), nullptr); }
  ~Machine() override { std::filesystem::remove_all(root_); }

  void write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(root_ + path).parent_path());
    std::ofstream(root_ + path) << text << '\n';
  }

  /// Eight cores, of which core `i` has processors `i` and `i + 8`.
  Cores two_threads_a_core() const {
    for (int i = 0; i < 16; ++i) {
      write("/sys/devices/system/cpu/cpu" + std::to_string(i) + "/topology/thread_siblings_list",
            std::to_string(i % 8) + "," + std::to_string(i % 8 + 8));
    }
    write("/sys/devices/system/cpu/cpufreq/boost", "1");
    write("/sys/devices/system/cpu/cpu16/online", "0");
    return Cores(root_);
  }

  std::string root_ = testing::TempDir() + "machine-XXXXXX";
};

cpu_set_t processors(unsigned mask) {
  cpu_set_t set = {};
  for (int i = 0; i < 32; ++i) {
    if (mask >> i & 1) CPU_SET(i, &set);
  }
  return set;
}

const std::string kVersion1 =
    "30 25 0:26 / /sys/fs/cgroup/cpuset rw shared:9 - cgroup cgroup rw,cpuset\n"
    "31 25 0:27 / /sys/fs/cgroup/cpu,cpuacct rw shared:10 - cgroup cgroup rw,cpu,cpuacct\n"
    "32 25 0:28 / /sys/fs/cgroup/memory rw shared:11 - cgroup cgroup rw,memory";

TEST_F(Machine, NestedGroupsOfVersion1) {
  write("/proc/self/mountinfo", kVersion1);
  write("/proc/self/cgroup",
        "5:cpuset:/other\n4:cpu,cpuacct:/slurm/job/step\n3:memory:/slurm/m/step");
  for (const auto& [group, quota] : {std::pair("", "-1"),
                                     {"/other", "100000"},
                                     {"/slurm/job", "350000"},
                                     {"/slurm/job/step", "-1"}}) {
    write(std::string("/sys/fs/cgroup/cpu,cpuacct") + group + "/cpu.cfs_quota_us", quota);
    write(std::string("/sys/fs/cgroup/cpu,cpuacct") + group + "/cpu.cfs_period_us", "100000");
  }
  write("/sys/fs/cgroup/memory/slurm/m/memory.limit_in_bytes", "4000");
  write("/sys/fs/cgroup/memory/slurm/m/memory.memsw.limit_in_bytes", "5000");
  write("/sys/fs/cgroup/memory/slurm/m/step/memory.limit_in_bytes", "9223372036854771712");
  const CgroupLimits limits = cgroup_limits(root_);
  EXPECT_EQ(limits.processors, 3);
  EXPECT_EQ(limits.memory, 4000);
  EXPECT_EQ(limits.memory_and_swap, 5000);
}

TEST_F(Machine, NestedGroupsOfVersion2) {
  write("/proc/self/mountinfo", "29 23 0:26 / /my\\040groups rw - cgroup2 none rw,nsdelegate");
  write("/proc/self/cgroup", "0::/pods/pod:1/main");
  write("/my groups/pods/cpu.max", "800000 100000");
  write("/my groups/pods/pod:1/cpu.max", "100000 50000");
  write("/my groups/pods/pod:1/main/cpu.max", "max 100000");
  write("/my groups/pods/memory.max", "7000");
  write("/my groups/pods/pod:1/main/memory.max", "max");
  write("/my groups/pods/pod:1/main/memory.swap.max", "0");
  const CgroupLimits limits = cgroup_limits(root_);
  EXPECT_EQ(limits.processors, 2);
  EXPECT_EQ(limits.memory, 7000);
  EXPECT_EQ(limits.swap, 0);
}

TEST_F(Machine, AContainerSeesOnlyItsOwnGroups) {
  write("/proc/self/mountinfo",
        "9 8 0:28 /docker/a /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory");
  write("/proc/self/cgroup", "3:memory:/docker/a/inner");
  write("/sys/fs/cgroup/memory/memory.limit_in_bytes", "9000");
  write("/sys/fs/cgroup/memory/inner/memory.limit_in_bytes", "8000");
  EXPECT_EQ(cgroup_limits(root_).memory, 8000);
  write("/sys/fs/cgroup/memory/memory.stat", "cache 1\nhierarchical_memory_limit 6000\nrss 2");
  EXPECT_EQ(cgroup_limits(root_).memory, 6000);
  write("/proc/self/cgroup", "3:memory:/docker/ab");
  EXPECT_EQ(cgroup_limits(root_).memory, INT64_MAX);
}

TEST_F(Machine, DamagedListsGiveTheLimitOrNone) {
  write("/sys/fs/cgroup/memory/a/memory.limit_in_bytes", "4000");
  std::mt19937 generator(0);  // NOLINT(bugprone-random-generator-seed)
  const auto damaged = [&](std::string text) {
    constexpr std::string_view kMarks = " \\/:-,\n0";
    for (int i = 0; i < 3; ++i) {
      text.replace(generator() % text.size(), generator() % 3, 1,
                   kMarks[generator() % kMarks.size()]);
    }
    return text;
  };
  for (int round = 0; round < 200; ++round) {
    write("/proc/self/mountinfo", damaged(kVersion1));
    write("/proc/self/cgroup", damaged("4:cpu,cpuacct:/a/b\n3:memory:/a/b\n0::/a"));
    const int64_t memory = cgroup_limits(root_).memory;
    ASSERT_TRUE(memory == 4000 || memory == INT64_MAX);
  }
}

TEST_F(Machine, AThreadForEachCore) {
  const Cores cores = two_threads_a_core();
  EXPECT_EQ(cores.threads(processors(0xffff), INT64_MAX, 1, true), 8);
  EXPECT_EQ(cores.threads(processors(0x000f), INT64_MAX, 1, true), 4);
  EXPECT_EQ(cores.threads(processors(0x0303), INT64_MAX, 1, true), 2);
  EXPECT_EQ(cores.threads(processors(0xffff), 6, 1, true), 6);
  EXPECT_EQ(cores.threads(processors(0xffff), 0, 1, true), 1);
}

TEST_F(Machine, RanksShareTheCores) {
  const Cores cores = two_threads_a_core();
  EXPECT_EQ(cores.threads(processors(0xffff), INT64_MAX, 4, false), 2);
  EXPECT_EQ(cores.threads(processors(0x0f0f), INT64_MAX, 2, false), 2);
  EXPECT_EQ(cores.threads(processors(0xffff), 4, 2, false), 2);
  EXPECT_EQ(cores.threads(processors(0xffff), INT64_MAX, 9, false), 1);
  // Bound to half of the cores, alone and with another rank.
  EXPECT_EQ(cores.threads(processors(0x0f0f), INT64_MAX, 2, true), 4);
  EXPECT_EQ(cores.threads(processors(0x0f0f), INT64_MAX, 4, true), 2);
}

TEST_F(Machine, AThreadMovesToAnotherCore) {
  const cpu_set_t unused = two_threads_a_core().apart_from(processors(0x0707), {0, 2, -1});
  const cpu_set_t expected = processors(0x0202);
  EXPECT_TRUE(CPU_EQUAL(&unused, &expected));
}

TEST_F(Machine, WithoutTheFilesNothingIsLimited) {
  EXPECT_EQ(cgroup_limits(root_).processors, INT64_MAX);
  EXPECT_EQ(Cores(root_).threads(processors(0xffff), INT64_MAX, 1, true), 16);
}

}  // namespace
}  // namespace brazen
