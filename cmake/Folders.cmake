# Every source folder, from the bottom up, with the folders that it may include.

ballast_folder(common/system PUBLIC Threads::Threads)
ballast_folder(layout PUBLIC absl::statusor PRIVATE absl::strings)
ballast_folder(placement)
ballast_folder(plan/config USES layout)
ballast_folder(worker)

set(trainer worker/trainer)
ballast_folder(${trainer}/base USES common/system layout worker PUBLIC ballast_torch HEADERS tensor)

ballast_folder(${trainer}/kernels/arrays USES layout)
# Highway compiles each of these files several times, for SSE2, AVX2, AVX-512 and AVX-512 with
# bf16. Its other targets add nothing that they use.
ballast_folder(${trainer}/kernels/cpu/simd USES ${trainer}/kernels/arrays PUBLIC hwy::hwy SEPARATE)
target_compile_definitions(worker_trainer_kernels_cpu_simd PUBLIC
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX3_SPR|HWY_AVX10_2)")
target_compile_options(worker_trainer_kernels_cpu_simd PRIVATE -O3)
ballast_folder(${trainer}/kernels/cuda/bodies USES ${trainer}/kernels/arrays)
# A build for CUDA has the .cu files in place of absent.cc.
ballast_folder(${trainer}/kernels/cuda/launch USES ${trainer}/kernels/cuda/bodies SEPARATE)
if(BALLAST_CUDA)
  file(GLOB cuda_sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/${trainer}/kernels/cuda/launch/*.cu")
  set_property(TARGET worker_trainer_kernels_cuda_launch PROPERTY SOURCES ${cuda_sources})
  target_link_libraries(worker_trainer_kernels_cuda_launch PUBLIC ballast_torch_cuda)
endif()
ballast_folder(${trainer}/kernels/args USES ${trainer}/base ${trainer}/kernels/arrays plan/config
  HEADERS tensor)
ballast_folder(${trainer}/kernels/reference USES ${trainer}/kernels/args HEADERS tensor)
ballast_folder(${trainer}/kernels/cpu USES ${trainer}/kernels/args ${trainer}/kernels/cpu/simd
  HEADERS tensor)
ballast_folder(${trainer}/kernels/cuda
  USES ${trainer}/kernels/reference ${trainer}/kernels/cuda/launch HEADERS tensor)
ballast_folder(${trainer}/kernels USES ${trainer}/kernels/cpu ${trainer}/kernels/cuda HEADERS tensor)

if(BALLAST_CUDA)
  ballast_folder(${trainer}/distributed/transport USES ${trainer}/base PUBLIC ballast_torch_cuda
    EXCEPT no_nccl.cc SEPARATE)
else()
  ballast_folder(${trainer}/distributed/transport USES ${trainer}/base
    EXCEPT nccl_backend.cc SEPARATE)
endif()
# libtorch ships none of Gloo's headers, so this folder alone sees stand-ins for them.
target_include_directories(worker_trainer_distributed_transport SYSTEM PRIVATE
  "${PROJECT_SOURCE_DIR}/cmake/gloo")
target_compile_definitions(worker_trainer_distributed_transport PRIVATE USE_C10D_GLOO)
ballast_folder(${trainer}/distributed USES ${trainer}/kernels ${trainer}/distributed/transport
  HEADERS tensor)

ballast_folder(${trainer}/params USES ${trainer}/kernels HEADERS tensor)
ballast_folder(${trainer}/model/layers USES ${trainer}/params ${trainer}/distributed HEADERS tensor)
ballast_folder(${trainer}/model/attention USES ${trainer}/model/layers HEADERS tensor)
ballast_folder(${trainer}/model/moe USES ${trainer}/model/layers placement HEADERS tensor)
ballast_folder(${trainer}/model USES ${trainer}/model/attention ${trainer}/model/moe HEADERS tensor)
ballast_folder(${trainer}/optim USES ${trainer}/params ${trainer}/distributed placement
  HEADERS tensor)
ballast_folder(${trainer}/engine USES ${trainer}/model ${trainer}/optim HEADERS tensor)

ballast_folder(common USES common/system
  PUBLIC ballast_messages absl::statusor absl::status_macros absl::strings absl::str_format
         absl::synchronization absl::time
  PRIVATE utf8_range::utf8_validity HEADERS message)
set_source_files_properties("${PROJECT_SOURCE_DIR}/common/version.cc" PROPERTIES
  COMPILE_DEFINITIONS BALLAST_VERSION="${PROJECT_VERSION}" SKIP_PRECOMPILE_HEADERS ON)
ballast_folder(common/process USES common HEADERS message)
ballast_folder(common/service USES common PUBLIC prometheus-cpp::core
  PRIVATE httplib::httplib nlohmann_json::nlohmann_json OpenSSL::SSL spdlog::spdlog)
ballast_folder(protocol USES common HEADERS message)
ballast_folder(protocol/channel USES protocol common/service PUBLIC ballast_services HEADERS service)
ballast_folder(plan USES plan/config common HEADERS message)

ballast_folder(formats/files USES common/process
  PRIVATE Iconv::Iconv ZLIB::ZLIB nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS} HEADERS message)
ballast_folder(formats/jinja USES common PRIVATE nlohmann_json::nlohmann_json utf8proc::utf8proc
  HEADERS message)
ballast_folder(formats/safetensors USES formats/files PRIVATE nlohmann_json::nlohmann_json
  HEADERS message)
ballast_folder(formats/tokenizer USES formats/files
  PRIVATE absl::flat_hash_map nlohmann_json::nlohmann_json PCRE2::8BIT sentencepiece
          utf8proc::utf8proc
  HEADERS message)
ballast_folder(formats/chat USES formats/jinja formats/tokenizer plan
  PRIVATE nlohmann_json::nlohmann_json HEADERS message)
ballast_folder(formats/hugging_face USES formats/safetensors formats/tokenizer plan
  PRIVATE nlohmann_json::nlohmann_json HEADERS message)
ballast_folder(formats/megatron USES formats/safetensors formats/tokenizer plan
  PRIVATE libzip::zip ZLIB::ZLIB HEADERS message)
ballast_folder(formats/checkpoint USES formats/hugging_face formats/megatron
  PRIVATE absl::crc32c nlohmann_json::nlohmann_json HEADERS message)
ballast_folder(formats/job USES formats/files plan PRIVATE yaml-cpp::yaml-cpp HEADERS message)
ballast_folder(formats/script USES formats/files plan HEADERS message)
ballast_folder(formats/users USES formats/files HEADERS message)
ballast_folder(formats/reports USES formats/files PRIVATE absl::crc32c HEADERS message)
ballast_folder(data USES formats/tokenizer plan PRIVATE absl::crc32c nlohmann_json::nlohmann_json
  HEADERS message)
ballast_folder(data/conversations USES data formats/chat HEADERS message)
ballast_folder(preflight USES data/conversations formats/checkpoint formats/reports protocol
  HEADERS message)

ballast_folder(features/job USES plan protocol HEADERS message)
ballast_folder(features/model USES features/job HEADERS message)
ballast_folder(features/flags USES features/model HEADERS message)
ballast_folder(features/rules USES features/model HEADERS message)
ballast_folder(features/builtin USES features/rules HEADERS message)
ballast_folder(features/memory USES plan HEADERS message)
ballast_folder(features/layouts USES features/memory features/model HEADERS message)
ballast_folder(features USES features/builtin features/flags features/layouts HEADERS message)

ballast_folder(${trainer}/checkpoint USES ${trainer}/engine formats/chat formats/checkpoint protocol
  HEADERS training)
ballast_folder(${trainer}/loop USES ${trainer}/checkpoint data/conversations formats/reports
  HEADERS training)
ballast_folder(${trainer}/selftest USES ${trainer}/loop HEADERS training)
ballast_folder(${trainer}/process USES ${trainer}/selftest common/process preflight HEADERS training)

ballast_folder(worker/agent USES worker preflight protocol/channel common/process HEADERS service)
target_compile_definitions(worker_agent PRIVATE BALLAST_CUDA_BUILD=$<BOOL:${BALLAST_CUDA}>)

ballast_folder(server/scheduler USES common HEADERS message)
ballast_folder(server/store USES protocol PRIVATE SQLite3::SQLite3 HEADERS message)
ballast_folder(server/coordinator USES server/scheduler server/store features common/service
  HEADERS message)
ballast_folder(server/access USES server/coordinator formats/users HEADERS message)
file(GLOB page_assets CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/server/page/assets/*")
ballast_embed(page_assets.cc TEMPLATE server/page/assets.cc.in FILES ${page_assets})
ballast_folder(server/page USES server/access GENERATED page_assets.cc
  PRIVATE nlohmann_json::nlohmann_json HEADERS message)
ballast_folder(server/api USES server/access protocol/channel HEADERS service)
ballast_folder(server USES server/api server/page PRIVATE gRPC::grpc++_reflection HEADERS service)

ballast_folder(cli/parsing USES formats/job common/service HEADERS message)
ballast_folder(cli/display USES formats/reports placement plan protocol HEADERS message)
ballast_folder(cli/client USES cli/display cli/parsing features formats/script worker/agent
  HEADERS service)
ballast_folder(cli/local USES cli/client HEADERS service)
ballast_folder(cli/launch USES cli/local HEADERS service)
ballast_folder(cli/commands USES cli/launch server HEADERS service)
ballast_folder(cli USES cli/commands)
