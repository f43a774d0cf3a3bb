#pragma once

#include <array>

#include "worker/trainer/selftest/kernel_case.h"

namespace ballast::selftest {

// Operations on each element or row, in row_cases.cc.
KernelResults ActivationCase(const Trial& trial);
KernelResults CrossEntropyCase(const Trial& trial);
KernelResults DropoutCase(const Trial& trial);
KernelResults NormCase(const Trial& trial);
KernelResults RopeCase(const Trial& trial);
KernelResults SumsCase(const Trial& trial);
KernelResults AdamWCase(const Trial& trial);

// Those of an MoE layer, and matmuls, in expert_cases.cc.
KernelResults RoutingCase(const Trial& trial);
KernelResults PermuteCase(const Trial& trial);
KernelResults MatmulCase(const Trial& trial);
KernelResults GroupedMatmulCase(const Trial& trial);

// Attention, in attention_cases.cc. On a GPU these take different fused operators.
KernelResults AttentionCase(const Trial& trial);
KernelResults DocumentsCase(const Trial& trial);
KernelResults WindowsAndSinksCase(const Trial& trial);
KernelResults LaterQueriesCase(const Trial& trial);
KernelResults LatentAttentionCase(const Trial& trial);
KernelResults AttentionDropoutCase(const Trial& trial);

// `ballast selftest` runs these on a user's device, and the tests on each of the CPU's vector
// targets and on the simulated device. Every operation of kernels/ is in one.
inline constexpr std::array<KernelCase, 17> kKernelCases = {{
    {"activation", ActivationCase},
    {"cross-entropy", CrossEntropyCase},
    {"dropout", DropoutCase},
    {"norm", NormCase},
    {"rope", RopeCase},
    {"sums", SumsCase},
    {"adamw", AdamWCase},
    {"routing", RoutingCase},
    {"permute", PermuteCase},
    {"matmul", MatmulCase},
    {"grouped-matmul", GroupedMatmulCase},
    {"attention", AttentionCase},
    {"attention-documents", DocumentsCase},
    {"attention-windows", WindowsAndSinksCase},
    {"attention-later-queries", LaterQueriesCase},
    {"attention-latent", LatentAttentionCase},
    {"attention-dropout", AttentionDropoutCase},
}};

}  // namespace ballast::selftest
