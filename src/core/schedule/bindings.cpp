#include "core/schedule/bindings.h"

#include "core/runtime/backend.h"

namespace brazen {

std::optional<double> Bindings::scalar(int32_t vertex) const {
  if (dag_[vertex].op != nullptr) return {};
  const Tensor& value = nodes_[vertex]->value;
  if (value.size() == 0 || !is_host_scalar(value)) return {};
  return visit_dtype(value.dtype, [&]<class T>() -> std::optional<double> {
    if constexpr (std::is_same_v<T, complex64_t>) {
      return {};
    } else {
      return static_cast<double>(*value.as<T>());
    }
  });
}

}  // namespace brazen
