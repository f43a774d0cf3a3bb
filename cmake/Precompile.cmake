# Most of a compiler's time goes into the libraries' headers, so each common set of them is compiled
# once. scripts/lint reads the code without them.

set(standard_headers <algorithm> <filesystem> <functional> <future> <map> <ranges> <set> <thread>)
set(message_headers <absl/status/status_macros.h> <absl/status/statusor.h>
  <absl/strings/str_format.h> <absl/strings/str_join.h> <absl/strings/str_split.h>
  <google/protobuf/descriptor.pb.h> <google/protobuf/map_field.h> <google/protobuf/message.h>)
set(service_headers <grpcpp/grpcpp.h>)
set(tensor_headers <ATen/TensorOperators.h> <ATen/core/Tensor.h>)

# ballast_header_set(name HEADERS header... LIBRARIES library...)
function(ballast_header_set name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "HEADERS;LIBRARIES")
  file(CONFIGURE OUTPUT ${name}_headers.cc CONTENT "")
  add_library(${name}_headers OBJECT "${PROJECT_BINARY_DIR}/${name}_headers.cc")
  target_link_libraries(${name}_headers PRIVATE ballast_options ${arg_LIBRARIES})
  target_precompile_headers(${name}_headers PRIVATE ${standard_headers} ${arg_HEADERS})
endfunction()

ballast_header_set(tensor HEADERS ${tensor_headers} LIBRARIES ballast_torch)
ballast_header_set(message HEADERS ${message_headers} LIBRARIES protobuf::libprotobuf)
ballast_header_set(service HEADERS ${message_headers} ${service_headers} LIBRARIES gRPC::grpc++)
ballast_header_set(training HEADERS ${message_headers} ${tensor_headers}
  LIBRARIES ballast_torch protobuf::libprotobuf)
