#pragma once

#include <cstdint>
#include <string_view>

// Megatron's .idx, little-endian and unpadded: the magic, u64 version, u8 type of the ids, u64
// sequences, u64 documents + 1; then each sequence's i32 length, each one's i64 offset into the
// .bin, and each document's i64 first sequence, followed by the number of sequences.
namespace ballast::data {

inline constexpr std::string_view kIndexMagic("MMIDIDX\0\0", 9);
inline constexpr int64_t kIndexHeaderBytes = 34;

}  // namespace ballast::data
