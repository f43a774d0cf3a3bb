#include <array>
#include <bit>
#include <limits>
#include <map>
#include <numeric>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "formats/hugging_face/description.h"
#include "formats/hugging_face/model_folder.h"
#include "formats/hugging_face/safetensors_files.h"
#include "formats/hugging_face/weights_writer.h"
#include "gmock/gmock.h"
#include "tests/support/scratch_folder.h"

namespace ballast::hugging_face {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

using Shapes = std::map<std::string, std::vector<int64_t>>;

template <typename Number>
std::string BytesOf(const std::vector<Number>& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(Number)};
}

std::string FileOf(const std::string& header, const std::string& data) {
  return BytesOf<uint64_t>({header.size()}) + header + data;
}

// Each tensor counts 0, 1, 2 and so on.
std::string CountingFile(const Shapes& shapes) {
  std::vector<std::string> entries;
  std::string data;
  for (const auto& [name, shape] : shapes) {
    std::vector<float> values(std::reduce(shape.begin(), shape.end(), 1, std::multiplies()));
    std::iota(values.begin(), values.end(), 0.0F);
    entries.push_back(absl::StrFormat(R"("%s":{"dtype":"F32","shape":[%s],"data_offsets":[%d,%d]})",
                                      name, absl::StrJoin(shape, ","), data.size(),
                                      data.size() + 4 * values.size()));
    data += BytesOf(values);
  }
  return FileOf("{" + absl::StrJoin(entries, ",") + "}", data);
}

// A GPT-2 as OpenAI's is stored: without a prefix, and with its attention mask.
void WriteGpt2(const ScratchFolder& folder, int64_t inner, const Shapes& changes = {}) {
  folder.Write("config.json",
               absl::StrCat(R"({"model_type": "gpt2", "n_layer": 1, "n_embd": 2, "n_head": 1,
                   "n_positions": 4, "vocab_size": 5, "eos_token_id": [3, 4], "n_inner": )",
                            inner, "}"));
  Shapes shapes = changes;
  shapes.insert({{"wte.weight", {5, 2}}, {"wpe.weight", {4, 2}}, {"h.0.attn.bias", {1, 1, 4, 4}}});
  const Shapes modules = {{"ln_f", {2}},
                          {"h.0.ln_1", {2}},
                          {"h.0.ln_2", {2}},
                          {"h.0.attn.c_attn", {2, 6}},
                          {"h.0.attn.c_proj", {2, 2}},
                          {"h.0.mlp.c_fc", {2, inner}},
                          {"h.0.mlp.c_proj", {inner, 2}}};
  for (const auto& [name, shape] : modules) {
    shapes.insert({{name + ".weight", shape}, {name + ".bias", {shape.back()}}});
  }
  folder.Write("model.safetensors", CountingFile(shapes));
}

std::string ErrorOf(const ScratchFolder& folder) {
  return std::string(ReadModel(folder.path()).status().message());
}

absl::StatusOr<Description> DescriptionOf(const std::string& members) {
  const ScratchFolder folder;
  folder.Write("config.json", "{" + members + "}");
  auto config = Config::Read(folder.path());
  if (!config.ok()) return config.status();
  return Describe(*std::move(config));
}

TEST(ModelFolderTest, ReadsPartsOfFusedAndTransposedTensors) {
  constexpr int64_t kInner = 600'000;  // The transposed rows do not all fit in the cache.
  const ScratchFolder folder;
  WriteGpt2(folder, kInner);
  const auto model = ReadModel(folder.path());
  ASSERT_TRUE(model.ok()) << model.status();
  EXPECT_EQ(model->flags.tokenizer_type(), "NullTokenizer");
  EXPECT_EQ(model->flags.vocab_size(), 5);
  EXPECT_EQ(model->flags.eod_id(), 3);

  const auto weights = *Weights::Open(folder.path());
  std::vector<float> values(3);
  ASSERT_TRUE(weights->Read("layers.0.attention.key.weight", 1, values).ok());
  EXPECT_THAT(values, ElementsAre(8, 3, 9));  // These are in columns 2 and 3 of the six.
  EXPECT_FALSE(weights->Read("layers.0.attention.key.weight", 2, values).ok());
  EXPECT_FALSE(weights->Read("output.weight", 0, values).ok());
  values.resize(2 * kInner);
  ASSERT_TRUE(weights->Read("layers.0.mlp.up.weight", 0, values).ok());
  for (int64_t i = 0; i < 2 * kInner; ++i) ASSERT_EQ(values[i], i % 2 * kInner + i / 2);
}

TEST(ModelFolderTest, WidensHalvesExactly) {
  const ScratchFolder folder;
  folder.Write("model.safetensors",
               FileOf(R"({"a":{"dtype":"F16","shape":[6],"data_offsets":[0,12]}})",
                      BytesOf<uint16_t>({0x3C00, 0xFBFF, 0x0001, 0x83FF, 0x0400, 0x7C00})));
  auto files = SafetensorsFiles::Open(folder.path());
  std::vector<float> values(6);
  ASSERT_TRUE(files->Read(*files->Find("a"), 0, values).ok());
  EXPECT_THAT(values, ElementsAre(1, -65504, 0x1p-24, -1023 * 0x1p-24, 0x1p-14,
                                  std::numeric_limits<float>::infinity()));
}

TEST(ModelFolderTest, WritesBf16WithTiesAwayFromZero) {
  const ScratchFolder folder;
  const std::vector<float> masters = {1 + 0x1p-8F, -1 - 0x1p-8F, 1 + 0x1p-9F,
                                      std::bit_cast<float>(0x7FFFFFFFU)};
  const StoredTensor tensor = {.name = "a", .shape = {4}, .row_blocks = {{"a", 4}}};
  const auto source = [&](const std::string&, int64_t, std::span<float> values) {
    std::ranges::copy(masters, values.begin());
    return absl::OkStatus();
  };
  ASSERT_TRUE(WriteWeights({&tensor, 1}, source, {.bf16 = true}, folder.path()).ok());
  auto files = SafetensorsFiles::Open(folder.path());
  std::vector<float> values(4);
  ASSERT_TRUE(files->Read(*files->Find("a"), 0, values).ok());
  EXPECT_THAT(values, ElementsAre(1 + 0x1p-7, -1 - 0x1p-7, 1, testing::IsNan()));
}

TEST(ModelFolderTest, RefusesBrokenWeightsByName) {
  const std::string entry = R"("a":{"dtype":"F32","shape":[2],"data_offsets":[0,8]})";
  const std::string data(8, 'x');
  const auto changed = [&](std::string_view from, std::string_view to) {
    return absl::StrReplaceAll(entry, {{from, to}});
  };
  const std::pair<std::string, const char*> cases[] = {
      {"", "is truncated"},
      {FileOf("{" + entry + "}", data).substr(0, 20), "is truncated"},
      {FileOf("{" + entry + "}", "1234567"), "is truncated"},
      {FileOf("{" + entry + "}", data + "x"), "is too long"},
      {FileOf("{" + entry, data), "not valid JSON"},
      {FileOf(std::string(100'000, '['), data), "nested too deeply"},
      {FileOf("{" + changed("[2]", "[3]") + "}", data), "disagree for 'a'"},
      {FileOf("{" + changed("[2]", "[1e30]") + "}", data), "disagree for 'a'"},
      {FileOf("{" + changed("[2]", "[4294967296,4294967296]") + "}", data), "disagree for 'a'"},
      {FileOf("{" + entry + "," + changed("\"a\"", "\"b\"") + "}", data), "overlap"},
      {"version https://git-lfs.github.com/spec/v1\n", "Git LFS"},
  };
  for (const auto& [bytes, cause] : cases) {
    const ScratchFolder folder;
    WriteGpt2(folder, 8);
    folder.Write("model.safetensors", bytes);
    EXPECT_THAT(ErrorOf(folder), AllOf(HasSubstr("model.safetensors"), HasSubstr(cause)));
  }
}

TEST(ModelFolderTest, RefusesWeightsOfAnotherModel) {
  const ScratchFolder folder;
  WriteGpt2(folder, 8, {{"wpe.weight", {2, 4}}});
  EXPECT_THAT(ErrorOf(folder),
              HasSubstr("wpe.weight as [2 x 4], and config.json makes it [4 x 2]"));
  folder.Write("model.safetensors", CountingFile({}));
  EXPECT_THAT(ErrorOf(folder), HasSubstr("wte.weight, which the safetensors files lack"));
  std::filesystem::rename(folder.path() / kWeightsName, folder.path() / "pytorch_model.bin");
  EXPECT_THAT(ErrorOf(folder), HasSubstr("pickled"));
}

TEST(ModelFolderTest, TakesShardsOnlyFromItsFolder) {
  const ScratchFolder folder;
  WriteGpt2(folder, 8);
  std::filesystem::rename(folder.path() / kWeightsName, folder.path() / "a.safetensors");
  const std::pair<std::string, const char*> cases[] = {
      {"../a.safetensors", "not a safetensors file of this folder"},
      {folder.path() / "a.safetensors", "not a safetensors file of this folder"},
      {"b.safetensors", "is missing"},
      {"a.safetensors", "lacks 'x', which the index puts there"},
  };
  for (const auto& [shard, cause] : cases) {
    folder.Write(std::string(kIndexName), R"({"weight_map": {"x": ")" + shard + "\"}}");
    EXPECT_THAT(ErrorOf(folder), HasSubstr(cause));
  }
}

TEST(ModelFolderTest, RefusesWhatItWouldComputeDifferentlyByItsKey) {
  const std::array<const char*, 3> cases[] = {
      {"bert", R"("a": 1)", "model_type"},
      {"llama", R"("hidden_act": "gelu")", "hidden_act"},
      {"llama", R"("attention_bias": true)", "attention_bias"},
      {"llama", R"("quantization_config": {"bits": 4})", "quantization_config"},
      {"llama", R"("rope_scaling": {"type": "dynamic", "factor": 2})", "rope_scaling.type"},
      {"llama", R"("partial_rotary_factor": 0.5)", "partial_rotary_factor"},
      {"llama", R"("num_attention_heads": 0)", "num_attention_heads"},
      {"llama", R"("hidden_size": 1e30)", "hidden_size"},
      {"mistral", R"("sliding_window": 0)", "sliding_window"},
      {"qwen3_moe", R"("use_sliding_window": true)", "sliding_window"},
      {"gemma2", R"("layer_types": ["sliding_attention"])", "layer_types"},
      {"gemma3_text", R"("use_bidirectional_attention": true)", "use_bidirectional_attention"},
      {"gpt2", R"("activation_function": "relu")", "activation_function"},
      {"gpt2", R"("scale_attn_by_inverse_layer_idx": true)", "scale_attn_by_inverse_layer_idx"},
      {"olmoe", R"("clip_qkv": 8.0)", "clip_qkv"},
      {"deepseek_v3", R"("norm_topk_prob": false)", "norm_topk_prob"},
      {"deepseek_v3", R"("rope_interleave": false)", "rope_interleave"},
      {"deepseek_v3", R"("rms_norm_eps": 1e-5)", "rms_norm_eps"},
  };
  for (const auto& [type, member, key] : cases) {
    EXPECT_THAT(
        DescriptionOf(absl::StrCat(R"("model_type": ")", type, "\", ", member)).status().message(),
        HasSubstr(absl::StrCat(" has ", key, ": ")));
  }
}

TEST(ModelFolderTest, AFlagThatNoFamilyKnowsPreventsAnExport) {
  Architecture model = DescriptionOf(R"("model_type": "llama")")->model;
  EXPECT_EQ(FindFamily(model).status(), absl::OkStatus());
  model.flags.set_scale_emb(12);
  EXPECT_THAT(FindFamily(model).status().message(), HasSubstr("has no --scale-emb 12"));
}

TEST(ModelFolderTest, TakesAWindowThatIsNeverUsed) {
  for (const char* members :
       {R"("model_type": "mistral", "max_position_embeddings": 4096)",
        R"("model_type": "qwen2", "use_sliding_window": false)",
        R"("model_type": "qwen2", "use_sliding_window": true, "max_window_layers": 32)"}) {
    EXPECT_EQ(DescriptionOf(members).status(), absl::OkStatus());
  }
}

TEST(ModelFolderTest, ReadsBothSpellingsOfRotaryPositions) {
  const std::string yarn = R"("factor": 40, "mscale": 0.707, "mscale_all_dim": 0.707, )";
  for (const std::string& rotary :
       {R"("rope_theta": 500, "rope_scaling": {)" + yarn + R"("type": "yarn"})",
        R"("rope_parameters": {"rope_theta": 500.0, )" + yarn + R"("rope_type": "yarn"})"}) {
    const auto read =
        DescriptionOf(R"("model_type": "deepseek_v2", "num_experts_per_tok": 6, )" + rotary);
    ASSERT_TRUE(read.ok()) << read.status();
    const v1::Args& args = read->model.flags;
    EXPECT_EQ(args.rotary_base(), 500);
    EXPECT_EQ(args.rope_scaling_factor(), 40);
    EXPECT_EQ(args.rope_scaling_mscale(), 0.707);
    EXPECT_EQ(args.rope_scaling_mscale_all_dim(), 0.707);
    EXPECT_EQ(args.original_max_position_embeddings(), 2048);
  }
}

TEST(ModelFolderTest, GivesDenseLayersAsACountOrAPattern) {
  const auto flags = [](const std::string& member) {
    return JobFlagsOf(
        DescriptionOf(R"("model_type": "qwen3_moe", "num_hidden_layers": 4, )" + member)->model);
  };
  EXPECT_EQ(flags(R"("mlp_only_layers": [0, 1])").first_k_dense_replace(), 2);
  EXPECT_EQ(flags(R"("decoder_sparse_step": 2)").moe_layer_freq(), "[0,1,0,1]");
  EXPECT_FALSE(flags(R"("decoder_sparse_step": 5)").has_num_experts());
}

}  // namespace
}  // namespace ballast::hugging_face
