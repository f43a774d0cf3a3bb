set(generated "${CMAKE_CURRENT_BINARY_DIR}/generated")
file(MAKE_DIRECTORY "${generated}")

# Apart from the services, so that the trainer links no gRPC.
add_library(ballast_messages STATIC
  ballast/v1/balance.proto
  ballast/v1/checkpoint.proto
  ballast/v1/coordinator.proto
  ballast/v1/event.proto
  ballast/v1/flag.proto
  ballast/v1/job.proto
  ballast/v1/layouts.proto
  ballast/v1/plan.proto
  ballast/v1/sentencepiece.proto
  ballast/v1/settings.proto
  ballast/v1/store.proto
  ballast/v1/tensorboard.proto
  ballast/v1/trainer.proto
  ballast/v1/users.proto
  ballast/v1/worker_link.proto
  grpc/health/v1/health.proto)
protobuf_generate(TARGET ballast_messages
  IMPORT_DIRS "${CMAKE_CURRENT_SOURCE_DIR}" PROTOC_OUT_DIR "${generated}")
target_include_directories(ballast_messages SYSTEM PUBLIC "${generated}")
target_link_libraries(ballast_messages PUBLIC protobuf::libprotobuf)
# protoc's files cannot be merged, since each defines the same static names.
target_link_libraries(ballast_messages PRIVATE ballast_options)
target_compile_options(ballast_messages PRIVATE -w)
target_precompile_headers(ballast_messages REUSE_FROM message_headers)

add_library(ballast_services STATIC ballast/v1/coordinator.proto ballast/v1/worker_link.proto)
protobuf_generate(TARGET ballast_services LANGUAGE grpc
  GENERATE_EXTENSIONS .grpc.pb.h .grpc.pb.cc
  PLUGIN "protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>"
  IMPORT_DIRS "${CMAKE_CURRENT_SOURCE_DIR}" PROTOC_OUT_DIR "${generated}")
target_link_libraries(ballast_services PUBLIC ballast_messages gRPC::grpc++)
ballast_merge_sources(ballast_services)
target_link_libraries(ballast_services PRIVATE ballast_options)
target_compile_options(ballast_services PRIVATE -w)
target_precompile_headers(ballast_services REUSE_FROM service_headers)
