#include "features/rules/gpu_notes.h"

#include "protocol/diagnostic.h"

namespace ballast::features {

std::vector<v1::Diagnostic> GpuNotes(const v1::Args& args) {
  std::vector<v1::Diagnostic> notes;
  if (args.kernels() == "reference") return notes;
  if (args.attention_dropout() > 0) {
    notes.push_back(
        MakeDiagnostic(v1::Diagnostic::NOTE, {"attention-dropout"},
                       "On a GPU, --attention-dropout uses libtorch's masks. A recompute or a "
                       "resume repeats them, but the CPU, another layout or another kind of GPU "
                       "draws others. Set it to 0 for a job that is the same everywhere."));
  }
  if (args.has_attn_logit_softcapping()) {
    notes.push_back(MakeDiagnostic(v1::Diagnostic::NOTE, {"attn-logit-softcapping"},
                                   "On a GPU, --attn-logit-softcapping leaves the fused attention, "
                                   "which has no cap. Attention "
                                   "then runs in plain fp32 operations, many times slower."));
  } else if (args.has_window_size() && !args.bf16()) {
    notes.push_back(MakeDiagnostic(
        v1::Diagnostic::NOTE, {"window-size", "bf16"},
        "On a GPU, a window in fp32 is a dense mask, and saves no time. Add --bf16."));
  }
  if (!args.bf16()) {
    notes.push_back(MakeDiagnostic(v1::Diagnostic::NOTE, {"bf16"},
                                   "Without --bf16, a GPU uses neither its tensor cores nor "
                                   "grouped GEMM, and is many times slower."));
  } else if (args.num_experts() > 0 &&
             (!args.disable_bias_linear() || args.hidden_size() % 8 != 0 ||
              args.moe_ffn_hidden_size() % 8 != 0)) {
    notes.push_back(MakeDiagnostic(
        v1::Diagnostic::NOTE, {"disable-bias-linear", "hidden-size", "moe-ffn-hidden-size"},
        "On a GPU, these experts need a loop, which is slow if there are many. Grouped GEMM needs "
        "--disable-bias-linear, and --hidden-size and --moe-ffn-hidden-size in multiples of 8."));
  }
  return notes;
}

}  // namespace ballast::features
