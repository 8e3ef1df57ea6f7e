// A contract may throw in place of giving false. Where it ends with the op's shape rule, what comes
// before holds for any lengths, so a shapeless graph needs no second look when it is called.

#include "transforms/contracts.h"

#include <algorithm>
#include <bit>
#include <stdexcept>

#include "core/ops/conv.h"
#include "core/ops/fast.h"
#include "core/ops/fft.h"
#include "core/ops/graph.h"
#include "core/ops/hadamard.h"
#include "core/ops/indexing.h"
#include "core/ops/linalg.h"
#include "core/ops/matmul.h"
#include "core/ops/quantize.h"
#include "core/ops/quantized.h"
#include "core/ops/random.h"
#include "core/ops/reduce.h"
#include "core/ops/shape.h"
#include "core/ops/sort.h"
#include "core/runtime/backend.h"
#include "ops/rules.h"
#include "quant/format.h"

namespace brazen {
namespace {

using op::Combine;

/// The dtypes that kernels compute in float32.
bool is_narrow_float(Dtype dtype) { return dtype == float32 || is_half(dtype); }

template <class T>
bool between(T value, T first, T last) {
  return value >= first && value <= last;
}

/// An instruction with as many inputs as its row allows.
struct Step {
  const Op& op;
  const Params& params;
  std::span<const array> inputs;
  std::span<const Spec> results;
  const Spec& out = results[0];

  int count() const { return static_cast<int>(inputs.size()); }
  const Shape& shape(int input) const { return free_shape(inputs[input]); }
  int ndim(int input) const { return inputs[input].ndim(); }
  Dtype dtype(int input) const { return inputs[input].dtype(); }
  Spec spec(int input) const { return {shape(input), dtype(input)}; }

  bool has(int input, const Spec& wanted) const {
    return shape(input) == wanted.shape && dtype(input) == wanted.dtype;
  }
  bool has_axis(int64_t axis) const { return axis >= 0 && axis < ndim(0); }
  /// Whether inputs [first, last) have the dtype of the first result.
  bool agree(int first, int last) const {
    while (first < last && dtype(first) == out.dtype) ++first;
    return first >= last;
  }
  bool are_indices(int first, int last) const {
    while (first < last && is_integer(dtype(first))) ++first;
    return first >= last;
  }

  bool gives(const std::vector<Spec>& wanted) const {
    return std::ranges::equal(results, wanted, [](const Spec& a, const Spec& b) {
      return a.shape == b.shape && a.dtype == b.dtype;
    });
  }
  bool gives(const Shape& shape, Dtype dtype) const { return gives({{shape, dtype}}); }
  bool gives_ruled_shape(Dtype dtype) const {
    return gives(op.rules->shape(params, inputs), dtype);
  }
};

// Views and copies.

bool passes_first(const Step& s) { return s.gives({s.spec(0)}); }

bool contiguous(const Step& s) { return !s.params.words.empty() && passes_first(s); }

bool reshape(const Step& s) { return s.gives_ruled_shape(s.dtype(0)); }

bool transpose(const Step& s) {
  const Shape order = s.params.list();
  bool permutes = std::ssize(order) == s.ndim(0);
  for (int axis = 0; axis < s.ndim(0); ++axis) permutes &= std::ranges::count(order, axis) == 1;
  return permutes && s.gives_ruled_shape(s.dtype(0));
}

bool broadcast(const Step& s) {
  return broadcasts_to(s.shape(0), s.out.shape) && s.gives(s.out.shape, s.dtype(0));
}

bool is_slice(const Shape& part, const Shape& whole, const Params& params) {
  if (part.size() != whole.size() || params.words.size() != 2 * whole.size()) return false;
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    const int64_t start = params.words[2 * axis], step = params.words[2 * axis + 1];
    if (step == 0 || !stays_inside({part[axis]}, {step}, start, whole[axis])) return false;
  }
  return true;
}

bool slice(const Step& s) {
  return is_slice(s.out.shape, s.shape(0), s.params) && s.gives(s.out.shape, s.dtype(0));
}

bool slice_update(const Step& s) {
  return is_slice(s.shape(1), s.shape(0), s.params) && s.agree(1, 2) && passes_first(s);
}

bool as_strided(const Step& s) {
  return stays_inside(s.out.shape, s.params.list_after<op::AsStridedParams>(),
                      s.params.as<op::AsStridedParams>().offset, product(s.shape(0))) &&
         s.gives(s.out.shape, s.dtype(0));
}

bool view(const Step& s) {
  Shape shape = s.shape(0);
  const int64_t from = size_of(s.dtype(0)), to = size_of(s.out.dtype);
  if (from != to) {
    if (shape.empty() || shape.back() * from % to != 0) return false;
    shape.back() = shape.back() * from / to;
  }
  return s.out.dtype != bool_ && s.gives(shape, s.out.dtype);
}

bool concatenate(const Step& s) {
  return s.has_axis(s.params.as<op::ConcatenateParams>().axis) && s.agree(0, s.count()) &&
         s.gives_ruled_shape(s.out.dtype);
}

bool indexing(const Step& s) {
  const int values = &s.op == &op::kScatter ? 2 : 1;
  return between(s.params.as<op::IndexingParams>().mode, ScatterMode::assign, ScatterMode::min) &&
         s.agree(0, values) && s.are_indices(values, s.count()) && s.gives_ruled_shape(s.out.dtype);
}

// Sources, and work along axes.

bool arange(const Step& s) {
  s.params.as<op::ArangeParams>();
  return s.gives({product(s.out.shape)}, s.out.dtype);
}

bool random_bits(const Step& s) {
  const Shape keys = join(dims(s.out.shape, 0, s.ndim(0) - 1), {2});
  return s.has(0, {keys, uint32}) && between(s.out.dtype, uint8, uint32) && s.results.size() == 1;
}

bool elementwise(const Step& s) {
  SmallVector<Dtype, 4> dtypes;
  for (const array& input : s.inputs) dtypes.push_back(input.dtype());
  const int64_t function = s.params.as<op::ElementwiseParams>().function;
  Program{{{function, s.out.dtype, s.count(), {0, 1, 2}}}}.check(dtypes, s.out.dtype);
  return s.gives_ruled_shape(s.out.dtype);
}

/// What is left of the first input without `axes`, or nothing unless they are its own and sorted.
/// The ops' shape rules refuse an empty input, which a batch of no entries gives.
std::optional<Shape> reduced(const Step& s, const Shape& axes, bool keepdims) {
  Shape shape;
  size_t found = 0;
  for (int axis = 0; axis < s.ndim(0); ++axis) {
    const bool goes = found < axes.size() && axes[found] == axis;
    found += goes ? 1 : 0;
    if (!goes || keepdims) shape.push_back(goes ? 1 : s.shape(0)[axis]);
  }
  return found == axes.size() ? std::optional(shape) : std::nullopt;
}

bool reduce(const Step& s) {
  const auto [combine, keepdims] = s.params.as<op::ReduceParams>();
  const bool is_known = combine == Combine::mean ? is_inexact(s.dtype(0))
                                                 : between(combine, Combine::sum, Combine::min);
  return is_known && reduced(s, s.params.list_after<op::ReduceParams>(), keepdims != 0) &&
         s.gives_ruled_shape(s.out.dtype);
}

bool arg_reduce(const Step& s) {
  const auto [combine, keepdims] = s.params.as<op::ReduceParams>();
  const Shape axes = s.params.list_after<op::ReduceParams>();
  const auto shape = reduced(s, axes, keepdims != 0);
  return between(combine, Combine::max, Combine::min) && axes.size() == 1 && shape &&
         s.shape(0)[axes[0]] > 0 && s.gives(*shape, uint32);
}

bool scan(const Step& s) {
  const auto params = s.params.as<op::ScanParams>();
  const bool is_known = params.combine == Combine::logsumexp
                            ? is_inexact(s.dtype(0))
                            : between(params.combine, Combine::sum, Combine::min);
  return is_known && s.has_axis(params.axis) && passes_first(s);
}

bool has_float_rows(const Step& s) { return s.ndim(0) > 0 && is_narrow_float(s.dtype(0)); }

bool softmax(const Step& s) { return has_float_rows(s) && passes_first(s); }

bool logsumexp(const Step& s) {
  const bool keepdims = s.params.as<op::LogSumExpParams>().keepdims != 0;
  return has_float_rows(s) && s.shape(0).back() > 0 &&
         s.gives(*reduced(s, {s.ndim(0) - 1}, keepdims), s.dtype(0));
}

bool argsort(const Step& s) {
  const auto [axis, kth] = s.params.as<op::ArgSortParams>();
  return s.has_axis(axis) && between(kth, op::kWholeOrder, s.shape(0)[axis] - 1) &&
         s.gives(s.shape(0), uint32);
}

bool searchsorted(const Step& s) {
  s.params.as<op::SearchSortedParams>();
  return s.ndim(0) > 0 && s.dtype(0) == s.dtype(1) &&
         dims(s.shape(0), 0, -1) == dims(s.shape(1), 0, s.ndim(0) - 1) &&
         s.gives(s.shape(1), uint32);
}

bool mask_ranks(const Step& s) {
  return s.params.as<op::MaskRanksParams>().limit >= 0 && s.ndim(0) > 0 && s.dtype(0) == bool_ &&
         between(s.out.dtype, int32, int64) && s.gives(s.shape(0), s.out.dtype);
}

bool fft(const Step& s) {
  const auto params = s.params.as<op::FftParams>();
  params.checked_axis({s.dtype(0), s.shape(0)}, {s.out.dtype, s.out.shape});
  return between(params.kind, op::FftKind::forward, op::FftKind::real_inverse) && params.axis < 0 &&
         s.results.size() == 1;
}

bool hadamard(const Step& s) {
  s.params.as<op::HadamardParams>();
  return has_float_rows(s) && std::has_single_bit(static_cast<uint64_t>(s.shape(0).back())) &&
         passes_first(s);
}

// Dense products and factorisations.

bool matmul(const Step& s) {
  s.params.as<op::MatmulParams>();
  const bool mixes =
      is_narrow_float(s.out.dtype) && std::ranges::all_of(s.inputs, is_narrow_float, &array::dtype);
  return (mixes || (is_inexact(s.out.dtype) && s.agree(0, s.count()))) &&
         s.gives_ruled_shape(s.out.dtype);
}

/// Whether the first two inputs have `ndim` axes, and give a matrix for each of `batch`.
bool gives_products(const Step& s, int ndim, const Shape& batch) {
  const Shape &a = s.shape(0), &b = s.shape(1);
  return s.ndim(0) == ndim && s.ndim(1) == ndim && a.back() == b[ndim - 2] && s.agree(0, 2) &&
         is_floating(s.out.dtype) && s.are_indices(2, s.count()) &&
         s.gives(join(batch, {a[ndim - 2], b.back()}), s.out.dtype);
}

bool gather_mm(const Step& s) {
  return gives_products(s, 3, broadcast_shapes(s.op.name, s.shape(2), s.shape(3)));
}

bool segmented_mm(const Step& s) {
  return dims(s.shape(2), -1) == Shape{2} && gives_products(s, 2, dims(s.shape(2), 0, -1));
}

bool block_masked_mm(const Step& s) {
  const int64_t block = s.params.as<op::BlockMaskedMmParams>().block_size;
  const Shape shape = op::kMatmul.rules->shape({}, s.inputs.first(2));
  const auto masks = [&](int input, const Shape& matrices) {
    const Shape blocks{ceil_div(dims(matrices, -2)[0], block), ceil_div(matrices.back(), block)};
    return (s.dtype(input) == bool_ || s.dtype(input) == s.out.dtype) &&
           dims(s.shape(input), -2) == blocks &&
           broadcasts_to(dims(s.shape(input), 0, -2), dims(shape, 0, -2));
  };
  return (block == 32 || block == 64) && is_narrow_float(s.out.dtype) && s.agree(0, 2) &&
         masks(2, shape) && masks(3, s.shape(0)) && masks(4, s.shape(1)) &&
         s.gives(shape, s.out.dtype);
}

bool conv(const Step& s) {
  return is_inexact(s.out.dtype) && s.agree(0, 2) && s.gives_ruled_shape(s.out.dtype);
}

bool solve(const Step& s) {
  op::check_system(s.op.name, s.shape(0), s.shape(1), s.dtype(0));
  return between(s.params.as<op::MatrixPart>(), op::MatrixPart::whole, op::MatrixPart::upper) &&
         dims(s.shape(0), 0, -2) == dims(s.shape(1), 0, -2) && s.agree(0, 1) &&
         s.gives({s.spec(1)});
}

bool factorization(const Step& s) {
  return s.gives(op::factorization_outputs(s.op.name, s.op, s.params, s.shape(0), s.dtype(0)));
}

bool spectrum(const Step& s) {
  return between(s.params.as<op::Vectors>(), op::Vectors::none, op::Vectors::full) &&
         factorization(s);
}

bool pseudo_inverse(const Step& s) {
  Shape turned = s.shape(0);
  if (turned.size() < 2 || !between(s.dtype(0), float32, float64)) return false;
  std::swap(turned.back(), turned[turned.size() - 2]);
  return s.has(1, {turned, s.dtype(0)}) && s.gives({s.spec(1)});
}

// Packed weights. The parameters of all these ops begin with the format.

const quant::Format& format_of(const Step& s) {
  return quant::format_with_id(s.op.name, s.params.as<op::DequantizeParams>().format);
}

/// Whether the inputs from `first` on have the dtypes of weights, and give floats of the right
/// shape.
bool reads_weights(const Step& s, int first) {
  const quant::Format& format = format_of(s);
  if (s.count() != first + 1 + int{format.has_scales()} + int{format.has_biases()}) return false;
  const Dtype last = s.dtype(s.count() - 1);
  const bool scales_fit =
      format.has_biases() ? is_narrow_float(last) && s.dtype(first + 1) == last : last == uint8;
  return s.dtype(first) == format.packed_dtype() && scales_fit && is_narrow_float(s.out.dtype) &&
         s.gives_ruled_shape(s.out.dtype);
}

bool dequantize(const Step& s) { return reads_weights(s, 0); }

bool quantized_embedding(const Step& s) { return s.are_indices(0, 1) && reads_weights(s, 1); }

bool quantized_matmul(const Step& s) {
  return s.agree(0, 1) && (s.ndim(0) > 1 || s.ndim(1) == 2) && reads_weights(s, 1);
}

bool gather_qmm(const Step& s) {
  return s.agree(0, 1) && s.are_indices(1, 3) && reads_weights(s, 3);
}

bool are_global_scales(const Step& s, int first) {
  while (first < s.count() && format_of(s).takes_global_scale() && s.has(first, {{}, float32})) {
    ++first;
  }
  return first == s.count();
}

bool quantize(const Step& s) {
  const quant::Format& format = format_of(s);
  if (!has_float_rows(s) || s.shape(0).back() % format.group_size != 0) return false;
  const Shape rows = dims(s.shape(0), 0, -1);
  const int64_t groups = s.shape(0).back() / format.group_size;
  std::vector<Spec> parts{{join(rows, {groups * format.block_length()}), format.packed_dtype()}};
  parts.insert(parts.end(), int{format.has_scales()} + int{format.has_biases()},
               {join(rows, {groups}), format.has_biases() ? s.dtype(0) : uint8});
  return are_global_scales(s, 1) && s.gives(parts);
}

bool qqmm(const Step& s) {
  const quant::Format& format = format_of(s);
  return format.has_scales() && !format.has_biases() && s.count() != 4 && are_global_scales(s, 3) &&
         s.ndim(1) == 2 && s.ndim(2) == 2 && s.shape(1)[1] == s.shape(2)[1] &&
         s.shape(0) == Shape{s.shape(1)[0], s.shape(2)[0]} && passes_first(s);
}

// The fused ops of models.

bool norm(const Step& s) {
  const auto params = s.params.as<op::NormParams>();
  return s.count() == 1 + int{params.has_weight != 0} + int{params.has_bias != 0} &&
         has_float_rows(s) && s.agree(0, s.count()) && s.gives_ruled_shape(s.out.dtype);
}

bool norm_backward(const Step& s) {
  const bool weighs = s.params.as<op::NormParams>().has_weight != 0;
  return s.count() == 2 + int{weighs} && has_float_rows(s) &&
         (!weighs || s.has(1, {dims(s.shape(0), -1), s.dtype(0)})) &&
         s.has(s.count() - 1, s.spec(0)) && passes_first(s);
}

bool rope(const Step& s) {
  return has_float_rows(s) && s.are_indices(1, 2) && (s.count() == 2 || s.dtype(2) == float32) &&
         s.gives_ruled_shape(s.dtype(0));
}

/// How many inputs attention itself takes, if the step begins with such, and otherwise 0.
int attention_inputs(const Step& s) {
  const auto params = s.params.as<op::AttentionParams>();
  const int count = 3 + int{params.has_mask != 0} + int{params.has_sinks != 0};
  if (s.count() < count || !between<int64_t>(params.window, -1, INT32_MAX)) return 0;
  const int after_mask = params.has_mask != 0 && s.dtype(3) == bool_ ? 4 : 3;
  return is_narrow_float(s.out.dtype) && s.agree(0, 3) && s.agree(after_mask, s.count()) ? count
                                                                                         : 0;
}

bool attention(const Step& s) {
  return attention_inputs(s) == s.count() && s.gives_ruled_shape(s.out.dtype);
}

bool attention_backward(const Step& s) {
  const int count = attention_inputs(s);
  if (count == 0 || !between(s.count() - count, 1, 2)) return false;
  const Shape output = op::kAttention.rules->shape(s.params, s.inputs.first(count));
  return s.shape(count) == output && s.shape(s.count() - 1) == output &&
         s.gives({s.spec(0), s.spec(1), s.spec(2), {dims(output, 0, 3), float32}});
}

bool cross_entropy(const Step& s) {
  return has_float_rows(s) && s.are_indices(1, 2) && s.gives_ruled_shape(float32);
}

bool cross_entropy_backward(const Step& s) {
  return has_float_rows(s) && s.are_indices(1, 2) &&
         s.has(2, {op::kCrossEntropy.rules->shape({}, s.inputs.first(2)), float32}) &&
         passes_first(s);
}

bool gated_delta(const Step& s) {
  const Shape &q = s.shape(0), &v = s.shape(2);
  if (q.size() != 4 || v.size() != 4 || q[2] == 0 || v[2] % q[2] != 0) return false;
  const Shape gates = dims(v, 0, 3);
  return s.out.dtype == float32 && s.agree(0, 6) && s.shape(1) == q &&
         (s.shape(3) == join(gates, {1}) || s.shape(3) == join(gates, {q[3]})) &&
         s.shape(4) == gates && s.shape(5) == Shape{v[0], v[2], v[3], q[3]} &&
         s.has(6, {dims(q, 0, 2), bool_}) && dims(q, 0, 2) == dims(v, 0, 2) &&
         s.gives({s.spec(2), s.spec(5)});
}

struct Contract {
  const Op* op;
  size_t fewest_inputs, most_inputs;
  bool (*holds)(const Step&);
};

constexpr size_t kAny = INT32_MAX;
constexpr Contract kContracts[] = {
    {&op::kElementwise, 1, 3, elementwise},
    {&op::kIdentity, 1, kAny, passes_first},
    {&op::kStopGradient, 1, 1, passes_first},
    {&op::kContiguous, 1, 1, contiguous},
    {&op::kReshape, 1, 1, reshape},
    {&op::kTranspose, 1, 1, transpose},
    {&op::kBroadcast, 1, 1, broadcast},
    {&op::kSlice, 1, 1, slice},
    {&op::kSliceUpdate, 2, 2, slice_update},
    {&op::kAsStrided, 1, 1, as_strided},
    {&op::kView, 1, 1, view},
    {&op::kConcatenate, 1, kAny, concatenate},
    {&op::kGather, 1, kAny, indexing},
    {&op::kScatter, 2, kAny, indexing},
    {&op::kArange, 0, 0, arange},
    {&op::kRandomBits, 1, 1, random_bits},
    {&op::kReduce, 1, 1, reduce},
    {&op::kArgReduce, 1, 1, arg_reduce},
    {&op::kScan, 1, 1, scan},
    {&op::kSoftmax, 1, 1, softmax},
    {&op::kLogSumExp, 1, 1, logsumexp},
    {&op::kArgSort, 1, 1, argsort},
    {&op::kSearchSorted, 2, 2, searchsorted},
    {&op::kMaskRanks, 1, 1, mask_ranks},
    {&op::kFft, 1, 1, fft},
    {&op::kHadamard, 1, 1, hadamard},
    {&op::kMatmul, 2, 3, matmul},
    {&op::kGatherMm, 4, 4, gather_mm},
    {&op::kSegmentedMm, 3, 3, segmented_mm},
    {&op::kBlockMaskedMm, 5, 5, block_masked_mm},
    {&op::kConv, 2, 2, conv},
    {&op::kSolve, 2, 2, solve},
    {&op::kCholesky, 1, 1, factorization},
    {&op::kLu, 1, 1, factorization},
    {&op::kQr, 1, 1, factorization},
    {&op::kSvd, 1, 1, spectrum},
    {&op::kEigh, 1, 1, spectrum},
    {&op::kEig, 1, 1, spectrum},
    {&op::kPseudoInverse, 2, 2, pseudo_inverse},
    {&op::kDequantize, 1, 3, dequantize},
    {&op::kQuantizedEmbedding, 2, 4, quantized_embedding},
    {&op::kQuantizedMatmul, 2, 4, quantized_matmul},
    {&op::kGatherQMM, 4, 6, gather_qmm},
    {&op::kQuantize, 1, 2, quantize},
    {&op::kQQMM, 3, 5, qqmm},
    {&op::kNorm, 1, 3, norm},
    {&op::kNormBackward, 2, 3, norm_backward},
    {&op::kRope, 2, 3, rope},
    {&op::kAttention, 3, 5, attention},
    {&op::kAttentionBackward, 4, 7, attention_backward},
    {&op::kCrossEntropy, 2, 2, cross_entropy},
    {&op::kCrossEntropyBackward, 3, 3, cross_entropy_backward},
    {&op::kGatedDelta, 7, 7, gated_delta},
};

const Contract* contract_of(const Op& op) {
  const Contract* row = std::ranges::find(kContracts, &op, &Contract::op);
  return row == std::end(kContracts) ? nullptr : row;
}

}  // namespace

bool has_contract(const Op& op) { return contract_of(op) != nullptr; }

bool keeps_contract(const Op& op, const Params& params, std::span<const array> inputs,
                    std::span<const Spec> results) {
  const Contract& contract = *contract_of(op);
  try {
    return between(inputs.size(), contract.fewest_inputs, contract.most_inputs) &&
           !results.empty() && contract.holds({op, params, inputs, results});
  } catch (const std::logic_error&) {
    return false;
  } catch (const std::overflow_error&) {
    return false;
  }
}

}  // namespace brazen
