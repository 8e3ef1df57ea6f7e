#include "core/system/cgroup.h"

#include <algorithm>
#include <fstream>
#include <sstream>
#include <vector>

namespace brazen {
namespace {

/// A line of /proc/self/mountinfo.
struct Mount {
  std::string group;  ///< The one that is mounted, which in a container is not the topmost.
  std::string folder, type, options;
};

/// The kernel writes a space, a tab, a newline or a backslash as a backslash and 3 octal digits.
std::string unescaped(std::string path) {
  for (size_t at = 0; (at = path.find('\\', at)) != path.npos; ++at) {
    path.replace(at, 4, 1,
                 static_cast<char>(std::strtol(path.substr(at + 1, 3).c_str(), nullptr, 8)));
  }
  return path;
}

std::vector<Mount> cgroup_mounts(const std::string& root) {
  std::vector<Mount> mounts;
  std::ifstream file(root + "/proc/self/mountinfo");
  for (std::string line, word; std::getline(file, line);) {
    const size_t separator = line.find(" - cgroup");
    if (separator == line.npos) continue;
    Mount& mount = mounts.emplace_back();
    std::istringstream(line) >> word >> word >> word >> mount.group >> mount.folder;
    std::istringstream(line.substr(separator + 3)) >> mount.type;
    mount.options = line.substr(line.rfind(' ') + 1);
    mount.group = mount.group == "/" ? "" : unescaped(mount.group);
    mount.folder = root + unescaped(mount.folder);
  }
  return mounts;
}

/// The folders of this process's group and its visible ancestors, in each hierarchy.
std::vector<std::string> cgroup_folders(const std::string& root) {
  const std::vector<Mount> mounts = cgroup_mounts(root);
  std::vector<std::string> folders;
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string number, controllers, group; std::getline(file, number, ':') &&
                                               std::getline(file, controllers, ':') &&
                                               std::getline(file, group);) {
    for (const Mount& mount : mounts) {
      const bool is_its_hierarchy =
          controllers.empty()
              ? mount.type == "cgroup2"
              : ("," + mount.options + ",").find("," + controllers + ",") != group.npos;
      if (!is_its_hierarchy || !(group + "/").starts_with(mount.group + "/")) continue;
      for (std::string below = group.substr(mount.group.size()); below.size() > 1;
           below.erase(below.rfind('/'))) {
        folders.push_back(mount.folder + below);
      }
      folders.push_back(mount.folder);
    }
  }
  return folders;
}

/// Reads a number. "max", -1 and a missing file all mean no limit.
void lower(int64_t& limit, std::istream&& text) {
  if (int64_t number = 0; text >> number && number >= 0) limit = std::min(limit, number);
}

void lower_to_quota(int64_t& processors, std::istream& quota, std::istream& period) {
  if (int64_t time = 0, length = 0; quota >> time && period >> length && time > 0 && length > 0) {
    processors = std::min(processors, time / length);
  }
}

}  // namespace

CgroupLimits cgroup_limits(const std::string& root) {
  CgroupLimits limits;
  for (const std::string& folder : cgroup_folders(root)) {
    const auto open = [&](const char* name) { return std::ifstream(folder + "/" + name); };
    std::ifstream both = open("cpu.max");
    lower_to_quota(limits.processors, both, both);
    lower(limits.memory, open("memory.max"));
    lower(limits.swap, open("memory.swap.max"));

    std::ifstream quota = open("cpu.cfs_quota_us"), period = open("cpu.cfs_period_us");
    lower_to_quota(limits.processors, quota, period);
    lower(limits.memory, open("memory.limit_in_bytes"));
    lower(limits.memory_and_swap, open("memory.memsw.limit_in_bytes"));
    // These also cover the ancestors that a container cannot see.
    std::ifstream figures = open("memory.stat");
    for (std::string name, value; figures >> name >> value;) {
      if (name == "hierarchical_memory_limit") lower(limits.memory, std::istringstream(value));
      if (name == "hierarchical_memsw_limit")
        lower(limits.memory_and_swap, std::istringstream(value));
    }
  }
  return limits;
}

}  // namespace brazen
