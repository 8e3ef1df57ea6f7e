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
        adapters(2 * offsets),
        sequences(3 * offsets),
        slots(sequences + kSequenceWords * shape.sequences),
        pages(slots + offsets),
        to_window(shape.has_window * (offsets + shape.pages)),
        rows(pages + shape.pages + to_window),
        end(rows + shape.rows) {}

  int64_t offsets, adapters, sequences, slots, pages;
  int64_t to_window;  ///< From the slots and pages to those of sliding layers.
  int64_t rows, end;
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

StepParts split_table(const StepShape& shape, const array& table) {
  const Starts at(shape);
  const int64_t tokens = shape.tokens;
  return {{.adapter = static_cast<int>(shape.adapter),
           .ids = part(table, 0, shape.is_line ? Shape{1, tokens} : Shape{tokens, 1}),
           .adapters = part(table, at.adapters, {tokens}),
           .offsets = part(table, at.offsets, {shape.is_line ? 1 : tokens}),
           .slots = part(table, at.slots, {tokens}),
           .sequences = part(table, at.sequences, {shape.sequences, kSequenceWords}),
           .pages = part(table, at.pages, {shape.pages}),
           .window_slots = part(table, at.slots + at.to_window, {tokens}),
           .window_pages = part(table, at.pages + at.to_window, {shape.pages}),
           .expanded_pages = shape.expanded_pages},
          part(table, at.rows, {shape.rows})};
}

StepTable::StepTable(const Chunks& chunks, const std::vector<int64_t>& firsts, int64_t tokens,
                     bool is_line, int64_t expanded_pages, const Settings& settings) {
  const int64_t page_size = settings.page_size;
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
  wanted_rows_ = std::ssize(rows);
  const bool is_in_order =
      wanted_rows_ == real_tokens && std::ranges::is_sorted(rows) && rows.back() == real_tokens - 1;
  const auto rounded = [&](int64_t count) { return std::min(bucket(count, 1), tokens); };
  shape_ = {.adapter = chunks[0].sequence->request.adapter,
            .tokens = tokens,
            .sequences = std::ssize(chunks) == real_tokens ? tokens : rounded(std::ssize(chunks)),
            .pages = kLeastPages,
            .rows = is_in_order ? 0 : rounded(wanted_rows_),
            .has_logits = wanted_rows_ > 0,
            .has_window = settings.window > 0,
            .is_line = is_line,
            .expanded_pages = expanded_pages};
  while (shape_.pages < pages) shape_.pages *= 4;

  const Starts starts(shape_);
  words_.resize(starts.end);
  std::fill_n(&words_[starts.slots], tokens, -1);
  std::fill_n(&words_[starts.slots + starts.to_window], tokens, -1);
  if (!is_in_order) std::ranges::copy(rows, words_.begin() + starts.rows);
  std::vector<size_t> order(chunks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return firsts[i]; });
  int64_t next_sequence = starts.sequences, next_page = 0;
  for (const size_t i : order) {
    const Chunk& chunk = chunks[i];
    const Sequence& sequence = *chunk.sequence;
    std::ranges::copy(chunk.tokens, &words_[firsts[i]]);
    std::fill_n(&words_[starts.adapters + firsts[i]], chunk.tokens.size(),
                sequence.request.adapter);
    if (sequence.request.adapter != shape_.adapter) shape_.adapter = -1;
    std::iota(&words_[starts.offsets + firsts[i]],
              &words_[starts.offsets + firsts[i] + std::ssize(chunk.tokens)], chunk.start);
    for (const int64_t word : {firsts[i], std::ssize(chunk.tokens), chunk.end(), next_page}) {
      words_[next_sequence++] = static_cast<int32_t>(word);
    }
    const int64_t used = ceil_div(chunk.end(), page_size);
    const auto add_pages = [&](int64_t shift, const std::vector<int32_t>& own, int64_t first_own) {
      int32_t* listed = &words_[starts.pages + shift + next_page];
      std::fill_n(listed, first_own, own[0]);
      std::copy_n(own.begin(), used - first_own, listed + first_own);
      for (int64_t position = chunk.start; position < chunk.end(); ++position) {
        words_[starts.slots + shift + firsts[i] + position - chunk.start] =
            static_cast<int32_t>(listed[position / page_size] * page_size + position % page_size);
      }
    };
    add_pages(0, sequence.pages, 0);
    if (shape_.has_window)
      add_pages(starts.to_window, sequence.window_pages, sequence.window_start);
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
