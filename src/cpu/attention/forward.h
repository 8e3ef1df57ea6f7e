#pragma once

// The two ways to run attention forward, and the one parallel region that runs any mix of them.

#include <memory>
#include <span>

#include "cpu/attention/attention.h"

namespace brazen::cpu {

/// One problem's tasks. Its result does not depend on how they are cut.
class Forward {
 public:
  virtual ~Forward() = default;

  /// Its time, in multiply-adds.
  virtual double work() const = 0;
  /// Cuts it to suit a region with that many threads and that much work. Gives the number of tasks.
  virtual int64_t divide(int threads, double all_work) = 0;
  virtual void run(int64_t task) = 0;
};

/// If it has, its keys and values need dense rows.
bool has_few_queries(const AttentionProblem& problem);
std::unique_ptr<Forward> with_few_queries(const Attention& attention, const Tensor& out);
std::unique_ptr<Forward> with_many_queries(const Attention& attention, const Tensor& out);

/// Writes each problem's (B, H, L, Dv) result, which does not depend on the other problems.
void attend(std::span<const AttentionProblem> problems, std::span<const Tensor> outs);

}  // namespace brazen::cpu
