#include "core/ops/paged.h"

#include <bit>
#include <cmath>

#include "brazen/fast.h"
#include "ops/fast/attention_rules.h"
#include "ops/rules.h"
#include "quant/format.h"

namespace brazen::fast {
namespace {

using Paged = op::PagedAttentionParams;

constexpr std::string_view kName = "paged_attention";
constexpr int kCodeBits = 8;

void require_int32(const Inference& in, int input, std::string_view what, int ndim) {
  if (in.dtype(input) != int32 || in.ndim(input) != ndim) {
    fail(in.name, "The ", what, " must be int32 with ", ndim == 1 ? "one axis" : "two axes",
         ", but are ", in.dtype(input), " of shape ", in.shape(input), ".");
  }
}

Specs write_pages_infer(const Inference& in) {
  const Shape &pool = in.shape(0), &rows = in.shape(1);
  if (pool.size() != 4) {
    fail(in.name, "The pool must be (pages, heads, page size, width), but has shape ", pool, ".");
  }
  require_int32(in, 2, "slots", 1);
  if (const Shape wanted{in.shape(2)[0], pool[1], pool[3]}; rows != wanted) {
    fail(in.name, "For ", wanted[0], " slots of a pool of shape ", pool,
         ", the rows must have shape ", wanted, ", not ", rows, ".");
  }
  if (in.dtype(1) != in.dtype(0)) {
    fail(in.name, "The rows must be ", in.dtype(0), " as the pool is, not ", in.dtype(1), ".");
  }
  return like_first_input(in);
}

/// Checks the parts of the keys or the values, from `input` on, and gives their width.
int64_t pool_width(const Inference& in, int input, std::string_view what,
                   const quant::Format* format) {
  Shape shape = in.shape(input);
  if (shape.size() != 4 || shape[3] == 0) {
    fail(in.name, "The ", what, " must be (pages, heads, page size, width), but have shape ", shape,
         ".");
  }
  const auto require = [&](int part, std::string_view role, Dtype dtype) {
    if (in.dtype(part) == dtype && in.shape(part) == shape) return;
    fail(in.name, "The ", role, what, " must be ", dtype, " of shape ", shape, ", not ",
         in.dtype(part), " of shape ", in.shape(part), ".");
  };
  if (format == nullptr) {
    require(input, "", in.dtype(Paged::kQueries));
    return shape[3];
  }
  require(input, "codes of the ", uint32);
  if (shape[3] % format->block_length() != 0 || shape[3] > INT32_MAX) {
    fail(in.name, "The codes of the ", what, ", of shape ", shape, ", are not whole groups of ",
         format->group_size, ".");
  }
  shape[3] /= format->block_length();
  require(input + 1, "scales of the ", in.dtype(Paged::kQueries));
  require(input + 2, "biases of the ", in.dtype(Paged::kQueries));
  return shape[3] * format->group_size;
}

Specs paged_attention_infer(const Inference& in) {
  const auto params = in.params.as<Paged>();
  require_count(in, params.sinks_input() + int{params.has_sinks != 0});
  require_narrow_float(in.name, "The queries", in.dtype(Paged::kQueries));
  require_window(in, params.window);
  if (!std::isfinite(params.softcap) || params.softcap < 0) {
    fail(in.name, "softcap must be finite and positive, or 0 for none, but is ", params.softcap,
         ".");
  }
  require_int32(in, Paged::kSequences, "sequences", 2);
  require_int32(in, Paged::kPages, "pages", 1);
  if (in.shape(Paged::kSequences)[1] != 4) {
    fail(in.name, "The sequences must have shape (n, 4), not ", in.shape(Paged::kSequences), ".");
  }
  const quant::Format* format =
      params.is_packed() ? &quant::format_with_id(in.name, params.format) : nullptr;
  if (format != nullptr && (!format->has_biases() || format->bits != kCodeBits)) {
    fail(in.name, "Quantized keys and values must be affine, with 8 bits.");
  }

  const int64_t key_width = pool_width(in, Paged::kKeys, "keys", format);
  const int64_t stored_width = pool_width(in, params.values_input(), "values", format);
  const Shape &q = in.shape(Paged::kQueries), &k = in.shape(Paged::kKeys);
  const Shape& v = in.shape(params.values_input());
  const auto require = [&](bool holds, std::string_view rule) {
    if (holds) return;
    fail(in.name, rule, ", but the shapes are q ", q, ", keys ", k, " and values ", v, ".");
  };
  require(q.size() == 3, "The queries must be (tokens, heads, width)");
  require(dims(k, 0, 3) == dims(v, 0, 3), "Keys and values must agree in all but their width");
  require(q[2] == key_width, "Queries and keys must be equally wide");
  require(k[1] > 0 && q[1] % k[1] == 0, "The key heads must divide the query heads");
  require(k[2] >= op::kSmallestPage && k[2] <= op::kLargestPage &&
              std::has_single_bit(static_cast<uint64_t>(k[2])),
          "The page size must be a power of two from 16 to 256");
  if (params.value_width < 0 || params.value_width > key_width) {
    fail(in.name, "value_width is ", params.value_width, ", but the keys have ", key_width,
         " features.");
  }
  if (format != nullptr && params.value_width % format->group_size != 0) {
    fail(in.name, "value_width must be whole groups of ", format->group_size, ", but is ",
         params.value_width, ".");
  }
  if (params.has_sinks != 0) {
    require_sinks(in, params.sinks_input(), q[1]);
    require_dtype(in, params.sinks_input(), in.count(), in.dtype(Paged::kQueries));
  }
  return {{q[0], q[1], params.value_width > 0 ? params.value_width : stored_width},
          in.dtype(Paged::kQueries)};
}

const RegisterRules kWritePages(op::kWritePages, {.infer = write_pages_infer, .arity = {3}});
const RegisterRules kPagedAttention(op::kPagedAttention,
                                    {.infer = paged_attention_infer, .arity = {4, 10}});

/// The format of keys in three parts, which follows from the lengths of their rows.
int64_t format_of(const Arrays& keys) {
  const Shape &codes = keys[0].shape(), &scales = keys[1].shape();
  const bool divides = !codes.empty() && !scales.empty() && scales.back() > 0 &&
                       codes.back() % scales.back() == 0 && codes.back() <= INT32_MAX;
  const int64_t group_size = divides ? codes.back() / scales.back() * (32 / kCodeBits) : 0;
  const quant::Format* format = quant::find_format("affine", group_size, kCodeBits);
  if (format == nullptr) {
    fail(kName, "Codes of shape ", codes, " and scales of shape ", scales,
         " are not what quantize gives with 8 bits.");
  }
  return format->id;
}

}  // namespace

array write_pages(const array& pool, const array& rows, const array& slots) {
  return apply_op("write_pages", op::kWritePages, {pool, rows, slots});
}

array paged_attention(const array& q, const Arrays& keys, const Arrays& values,
                      const array& sequences, const array& pages, float scale, int window_size,
                      float softcap, const OptionalArray& sinks, int value_width) {
  if (keys.size() != 1 && keys.size() != 3) {
    fail(kName, "The keys must be one array, or codes, scales and biases, but are ", keys.size(),
         " arrays.");
  }
  if (values.empty() ? value_width <= 0 : value_width != 0) {
    fail(kName, "Give either values or a positive value_width, which is ", value_width, ".");
  }
  if (!values.empty() && values.size() != keys.size()) {
    fail(kName, "The values must be ", keys.size(), " arrays as the keys are, not ", values.size(),
         ".");
  }
  Inputs inputs{q, sequences, pages};
  for (const array& part : keys) inputs.push_back(part);
  for (const array& part : values) inputs.push_back(part);
  if (sinks) inputs.push_back(as_scores(kName, "sinks", *sinks, q.dtype()));
  const int64_t format = keys.size() == 3 ? format_of(keys) : Paged::kPlain;
  return apply_op(
      kName, op::kPagedAttention, std::move(inputs),
      Params::of(Paged{scale, softcap, window_size, format, sinks.has_value(), value_width}));
}

}  // namespace brazen::fast
