// The slow path: the model's own code runs for each chunk of each step.

#include "brazen/creation.h"
#include "brazen/shape.h"
#include "engine/runner.h"

namespace brazen::engine {
namespace {

class EagerRunner final : public Runner {
 public:
  explicit EagerRunner(EagerModel model) : model_(std::move(model)) {}

  array run(const Chunks& chunks, const OptionalArray& /*sampled*/) override {
    Arrays logits;
    for (const Chunk& chunk : chunks) {
      const Sequence& sequence = *chunk.sequence;
      array rows = model_.extend(sequence.id, sequence.request.adapter, chunk.tokens, chunk.rows);
      if (chunk.rows > 0) logits.push_back(std::move(rows));
    }
    return logits.empty() ? zeros({1, 2}) : concatenate(logits);
  }

  void forget(int64_t id) override { model_.forget(id); }

 private:
  const EagerModel model_;
};

}  // namespace

std::unique_ptr<Runner> make_runner(const Settings& /*settings*/, EagerModel model) {
  return std::make_unique<EagerRunner>(std::move(model));
}

}  // namespace brazen::engine
