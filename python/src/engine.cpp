// The engine's core, for `brazen.lm.Engine`.

#include "brazen/engine.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>

#include "bind.h"

namespace brazen::python {
namespace {

using engine::Tokens;
using Mask = nb::ndarray<const int32_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

void bind_models(nb::module_& module) {
  using engine::Step;
  nb::class_<Step>(module, "Step")
      .def_ro("adapter", &Step::adapter)
      .def_ro("ids", &Step::ids, nb::rv_policy::copy)
      .def_ro("adapters", &Step::adapters, nb::rv_policy::copy)
      .def_ro("offsets", &Step::offsets, nb::rv_policy::copy)
      .def_ro("slots", &Step::slots, nb::rv_policy::copy)
      .def_ro("sequences", &Step::sequences, nb::rv_policy::copy)
      .def_ro("pages", &Step::pages, nb::rv_policy::copy)
      .def_ro("window_slots", &Step::window_slots, nb::rv_policy::copy)
      .def_ro("window_pages", &Step::window_pages, nb::rv_policy::copy)
      .def_ro("pools", &Step::pools, nb::rv_policy::copy)
      .def_ro("states", &Step::states, nb::rv_policy::copy)
      .def_ro("expanded_pages", &Step::expanded_pages);
  nb::class_<engine::PagedModel>(module, "PagedModel")
      .def(nb::init<decltype(engine::PagedModel::step), Arrays, std::vector<bool>, Arrays, bool>(),
           "step"_a, "pools"_a, "is_windowed"_a, "states"_a, "has_latents"_a);
  nb::class_<engine::EagerModel>(module, "EagerModel")
      .def(nb::init<decltype(engine::EagerModel::extend), decltype(engine::EagerModel::forget)>(),
           "extend"_a, "forget"_a);
  nb::class_<engine::PoolSize>(module, "PoolSize")
      .def(nb::init<int64_t, int64_t, int64_t>(), "first"_a, "limit"_a, "cached"_a);
  nb::class_<engine::Settings>(module, "Settings")
      .def(nb::init<int64_t, int64_t, int64_t, int64_t, int64_t, engine::PoolSize, engine::PoolSize,
                    int, int64_t, int, double, double>(),
           nb::kw_only(), "vocabulary"_a, "max_sequences"_a, "step_tokens"_a, "page_size"_a,
           "window"_a, "pages"_a, "window_pages"_a, "mixed_adapters"_a, "max_snapshots"_a,
           "bucket_bits"_a, "ridge"_a, "draft_cost"_a);
}

void bind_outputs(nb::module_& module) {
  using engine::Finish;
  using engine::Output;
  using engine::Score;
  nb::enum_<Finish>(module, "Finish")
      .value("none", Finish::none)
      .value("stop", Finish::stop)
      .value("length", Finish::length)
      .value("not_finite", Finish::not_finite)
      .value("refused", Finish::refused)
      .value("out_of_memory", Finish::out_of_memory);
  nb::class_<Score>(module, "Score")
      .def_ro("token", &Score::token)
      .def_ro("logprob", &Score::logprob)
      .def_ro("top", &Score::top);
  nb::class_<Output>(module, "Output")
      .def_ro("id", &Output::id)
      .def_ro("tokens", &Output::tokens)
      .def_ro("scores", &Output::scores)
      .def_ro("prompt_scores", &Output::prompt_scores)
      .def_ro("cached_tokens", &Output::cached_tokens)
      .def_ro("finish", &Output::finish);
}

void add_request(engine::Engine& self, int64_t id, Tokens prompt, Tokens answer, int64_t max_tokens,
                 const engine::Sampling& sampling, Tokens stop_tokens, int logprobs,
                 int64_t first_scored, int adapter,
                 std::optional<std::function<Mask(const Tokens&)>> constraint) {
  engine::Request request{std::move(prompt),      std::move(answer), max_tokens,   sampling,
                          std::move(stop_tokens), logprobs,          first_scored, adapter};
  if (constraint) {
    request.constraint = [allowed = std::move(*constraint)](const Tokens& tokens) {
      const Mask mask = allowed(tokens);
      return std::vector<uint32_t>(mask.data(), mask.data() + mask.size());
    };
  }
  self.add(id, std::move(request));
}

void bind_engine(nb::module_& core) {
  using engine::Engine;
  nb::module_ module = submodule(core, "_engine");
  module.doc() = "The core of brazen.lm.Engine, as include/brazen/engine.h describes it.";
  bind_models(module);
  bind_outputs(module);
  nb::class_<engine::Sampling>(module, "Sampling")
      .def(nb::init<float, float, float, std::map<int32_t, float>, float, int32_t, float, float,
                    uint64_t>(),
           nb::kw_only(), "repetition_penalty"_a, "presence_penalty"_a, "frequency_penalty"_a,
           "logit_bias"_a, "temperature"_a, "top_k"_a, "top_p"_a, "min_p"_a, "seed"_a);
  nb::class_<Engine>(module, "Engine")
      .def(nb::init<const engine::Settings&, std::variant<engine::PagedModel, engine::EagerModel>,
                    std::optional<engine::PagedModel>>(),
           "settings"_a, "model"_a, "draft_model"_a = nb::none())
      .def("add", add_request, "id"_a, nb::kw_only(), "prompt"_a, "answer"_a, "max_tokens"_a,
           "sampling"_a, "stop_tokens"_a, "logprobs"_a, "first_scored"_a, "adapter"_a,
           "constraint"_a.none())
      .def("cancel", &Engine::cancel, "id"_a)
      .def("is_idle", &Engine::is_idle)
      .def("step", &Engine::step)
      .def("statistics", &Engine::statistics);
}

const Bindings kEngine(bind_engine);

}  // namespace
}  // namespace brazen::python
