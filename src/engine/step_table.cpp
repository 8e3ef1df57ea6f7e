#include "engine/step_table.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "brazen/elementwise.h"
#include "brazen/indexing.h"
#include "brazen/shape.h"
#include "core/layout.h"

namespace brazen::engine {
namespace {

constexpr int64_t kSequenceWords = 4;
/// The list of pages is this long times a power of four, since each length takes a trace.
constexpr int64_t kLeastPages = 256;

/// Where each part starts, at a multiple of 16 bytes. The ids are first.
struct Starts {
  explicit Starts(const StepShape& shape)
      : offsets(round_up(shape.tokens, 4)),
        slots(2 * offsets),
        sequences(3 * offsets),
        pages(sequences + kSequenceWords * shape.sequences),
        rows(pages + shape.pages),
        end(rows + shape.rows) {}

  int64_t offsets, slots, sequences, pages, rows, end;
};

array part(const array& table, int64_t start, const Shape& shape) {
  const int64_t size = std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
  return reshape(slice_axis(table, 0, start, start + size), shape);
}

}  // namespace

int64_t bucket(int64_t count, int bits) {
  const int dropped = std::max<int>(std::bit_width(static_cast<uint64_t>(count)), bits) - bits;
  return round_up(count, int64_t{1} << dropped);
}

StepParts::StepParts(const StepShape& shape, const array& table)
    : step{.ids = part(table, 0, shape.is_line ? Shape{1, shape.tokens} : Shape{shape.tokens, 1}),
           .offsets = part(table, Starts(shape).offsets, {shape.is_line ? 1 : shape.tokens}),
           .slots = part(table, Starts(shape).slots, {shape.tokens}),
           .sequences = part(table, Starts(shape).sequences, {shape.sequences, kSequenceWords}),
           .pages = part(table, Starts(shape).pages, {shape.pages})},
      rows(part(table, Starts(shape).rows, {shape.rows})) {}

StepTable::StepTable(const Chunks& chunks, const std::vector<int64_t>& firsts, int64_t tokens,
                     bool is_line, int64_t page_size) {
  std::vector<int32_t> rows;
  int64_t pages = 0, real_tokens = 0;
  for (size_t i = 0; i < chunks.size(); ++i) {
    const int64_t count = std::ssize(chunks[i].tokens);
    for (int64_t at = count - chunks[i].rows; at < count; ++at) {
      rows.push_back(static_cast<int32_t>(firsts[i] + at));
    }
    pages += ceil_div(chunks[i].end(), page_size);
    real_tokens += count;
  }
  wanted_rows_ = std::max<int64_t>(std::ssize(rows), 1);
  const bool is_in_order =
      tokens == 1 || (std::ssize(rows) == real_tokens && std::ranges::is_sorted(rows) &&
                      rows.back() == real_tokens - 1);
  const auto rounded = [&](int64_t count) { return std::min(bucket(count, 1), tokens); };
  shape_ = {.tokens = tokens,
            .sequences = std::ssize(chunks) == real_tokens ? tokens : rounded(std::ssize(chunks)),
            .pages = kLeastPages,
            .rows = is_in_order ? 0 : rounded(wanted_rows_),
            .is_line = is_line};
  while (shape_.pages < pages) shape_.pages *= 4;

  const Starts starts(shape_);
  words_.resize(starts.end);
  std::fill_n(&words_[starts.slots], tokens, -1);
  if (!is_in_order) std::ranges::copy(rows, &words_[starts.rows]);
  std::vector<size_t> order(chunks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return firsts[i]; });
  int64_t next_sequence = starts.sequences, next_page = 0;
  for (const size_t i : order) {
    const Chunk& chunk = chunks[i];
    const std::vector<int32_t>& own = chunk.sequence->pages;
    for (int64_t at = firsts[i], position = chunk.start; position < chunk.end(); ++at, ++position) {
      words_[at] = chunk.tokens[position - chunk.start];
      words_[starts.offsets + at] = static_cast<int32_t>(position);
      words_[starts.slots + at] =
          static_cast<int32_t>(own[position / page_size] * page_size + position % page_size);
    }
    for (const int64_t word : {firsts[i], std::ssize(chunk.tokens), chunk.end(), next_page}) {
      words_[next_sequence++] = static_cast<int32_t>(word);
    }
    const int64_t used = ceil_div(chunk.end(), page_size);
    std::copy_n(own.begin(), used, &words_[starts.pages + next_page]);
    next_page += used;
  }
}

array StepTable::to_array(const OptionalArray& sampled) const {
  array table(words_, {std::ssize(words_)});
  const auto is_unread = [](int32_t id) { return id < 0; };
  if (!sampled || std::none_of(words_.begin(), words_.begin() + shape_.tokens, is_unread)) {
    return table;
  }
  const array ids = slice_axis(table, 0, 0, shape_.tokens);
  const array known = where(ids < 0, take(*sampled, -1 - ids), ids);
  return concatenate({known, slice_axis(table, 0, shape_.tokens, table.size())});
}

}  // namespace brazen::engine
