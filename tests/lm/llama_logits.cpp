// Writes llama.cpp's float32 logits for each token to standard output.
// Usage: llama_logits MODEL.gguf TOKEN... [--lora ADAPTER.gguf]

// The linter runs where llama.cpp has not been fetched.
#if __has_include(<llama.h>)

#include <llama.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

int main(int argc, char** argv) {
  const bool has_adapter = argc > 3 && std::string_view(argv[argc - 2]) == "--lora";
  const int count = argc - (has_adapter ? 4 : 2);
  if (count < 1) {
    return 2;
  }
  llama_backend_init();
  llama_model* model = llama_model_load_from_file(argv[1], llama_model_default_params());
  if (model == nullptr) {
    return 1;
  }
  llama_context_params settings = llama_context_default_params();
  settings.n_ctx = settings.n_batch = count;
  // Its most exact attention, on one thread so that a busy machine does not stall its barriers.
  settings.type_k = settings.type_v = GGML_TYPE_F32;
  settings.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
  settings.n_threads = settings.n_threads_batch = 1;
  llama_context* context = llama_init_from_model(model, settings);
  if (has_adapter) {
    llama_adapter_lora* adapter = llama_adapter_lora_init(model, argv[argc - 1]);
    float scale = 1;
    if (context == nullptr || adapter == nullptr ||
        llama_set_adapters_lora(context, &adapter, 1, &scale) != 0) {
      return 1;
    }
  }

  llama_batch batch = llama_batch_init(count, 0, 1);
  batch.n_tokens = count;
  for (int i = 0; i < count; ++i) {
    batch.token[i] = static_cast<llama_token>(std::strtol(argv[i + 2], nullptr, 10));
    batch.pos[i] = i;
    batch.n_seq_id[i] = 1;
    batch.seq_id[i][0] = 0;
    batch.logits[i] = 1;
  }
  if (context == nullptr || llama_decode(context, batch) != 0) {
    return 1;
  }
  const int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
  for (int i = 0; i < count; ++i) {
    std::fwrite(llama_get_logits_ith(context, i), sizeof(float), vocabulary, stdout);
  }
  return 0;
}

#endif
