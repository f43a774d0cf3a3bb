# Most of a file's compile time goes into the libraries' headers, so each common set of them is
# compiled once. scripts/lint reads every file without, and so finds a missing include.

set(standard_headers <algorithm> <filesystem> <functional> <future> <map> <ranges> <set> <thread>)
set(message_headers <absl/status/status_macros.h> <absl/status/statusor.h>
  <absl/strings/str_format.h> <absl/strings/str_join.h> <absl/strings/str_split.h>
  <google/protobuf/descriptor.pb.h> <google/protobuf/map_field.h> <google/protobuf/message.h>)
set(service_headers <grpcpp/grpcpp.h>)
set(tensor_headers <ATen/TensorOperators.h> <ATen/core/Tensor.h>)

# ballast_header_set(name HEADERS header... LIBRARIES library... FOR target...)
function(ballast_header_set name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "HEADERS;LIBRARIES;FOR")
  file(CONFIGURE OUTPUT ${name}.cc CONTENT "")
  add_library(${name} OBJECT "${PROJECT_BINARY_DIR}/${name}.cc")
  target_link_libraries(${name} PRIVATE ballast_options ${arg_LIBRARIES})
  target_precompile_headers(${name} PRIVATE ${standard_headers} ${arg_HEADERS})
  foreach(target IN LISTS arg_FOR)
    if(TARGET ${target})
      target_precompile_headers(${target} REUSE_FROM ${name})
    endif()
  endforeach()
endfunction()

ballast_header_set(ballast_tensor_headers HEADERS ${tensor_headers}
  LIBRARIES ballast_torch
  FOR ballast_engine ballast_kernels ballast_model ballast_optim ballast_parallel)
# The tests have another optimization level, so they cannot share a set.
if(BALLAST_BUILD_TESTS)
  target_precompile_headers(trainer_tests PRIVATE
    ${standard_headers} ${tensor_headers} <gmock/gmock.h>)
endif()

if(BALLAST_ENGINE_ONLY)
  return()
endif()

ballast_header_set(ballast_message_headers HEADERS ${message_headers}
  LIBRARIES protobuf::libprotobuf
  FOR ballast_common ballast_features ballast_files ballast_formats ballast_hugging_face ballast_messages
      ballast_plan_layout ballast_script ballast_tokenizer)
ballast_header_set(ballast_service_headers HEADERS ${message_headers} ${service_headers}
  LIBRARIES gRPC::grpc++
  FOR ballast_agent ballast_cli ballast_fuzz_targets ballast_server ballast_services)
ballast_header_set(ballast_training_headers HEADERS ${message_headers} ${tensor_headers}
  LIBRARIES ballast_torch protobuf::libprotobuf
  FOR ballast_checkpointing ballast_training)
if(BALLAST_BUILD_TESTS)
  target_precompile_headers(ballast_tests PRIVATE
    ${standard_headers} ${message_headers} <gmock/gmock.h>)
endif()
