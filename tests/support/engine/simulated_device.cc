#include "tests/support/engine/simulated_device.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/view_native.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <utility>
#include <vector>

#include "tests/support/engine/cuda_operators.h"
#include "worker/trainer/kernels/cuda/device.h"

namespace ballast::simulated {
namespace {

constexpr c10::DeviceType kType = c10::DeviceType::PrivateUse1;
// No address with this bit can be read.
constexpr uintptr_t kUnreadable = uintptr_t{1} << 62;

constexpr int kH100 = 90;

thread_local Counts counts;
ThreadOrder thread_order = ThreadOrder::kAscending;

void CountLaunch(const std::string& name) {
  ++counts.launches;
  ++counts.by_operator[name];
}

c10::Device OnlyDevice() { return {kType, 0}; }

void* Flipped(void* address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(address) ^ kUnreadable);
}

template <bool kPinned>
struct Allocator final : c10::Allocator {
  static void Free(void* block) { std::free(block); }

  c10::DataPtr allocate(size_t bytes) override {
    void* block = nullptr;
    TORCH_CHECK(posix_memalign(&block, 256, std::max<size_t>(bytes, 1)) == 0);
    std::memset(block, 0xFF, bytes);
    return kPinned ? c10::DataPtr(block, block, &Free, at::kCPU)
                   : c10::DataPtr(Flipped(block), block, &std::free, OnlyDevice());
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

Allocator<false> device_memory;
Allocator<true> pinned_memory;

struct Hooks final : at::PrivateUse1HooksInterface {
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
  c10::Allocator* getPinnedMemoryAllocator() const override { return &pinned_memory; }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex /*index*/) const override {
    static const at::Generator generator = at::detail::createCPUGenerator();
    return generator;
  }
};

// An event counts as reached only once its thread has waited for the device.
struct Event {
  std::chrono::steady_clock::time_point time = std::chrono::steady_clock::now();
  int64_t waits_before = counts.waits;
};

// All work is done at once, so streams and events have nothing to order.
struct Streams final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kType; }
  c10::Device exchangeDevice(c10::Device /*device*/) const override { return OnlyDevice(); }
  c10::Device getDevice() const override { return OnlyDevice(); }
  void setDevice(c10::Device /*device*/) const override {}
  void uncheckedSetDevice(c10::Device /*device*/) const noexcept override {}
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }
  c10::Stream getStream(c10::Device /*device*/) const override {
    return c10::Stream(c10::Stream::DEFAULT, OnlyDevice());
  }
  c10::Stream getDefaultStream(c10::Device device) const override { return getStream(device); }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool /*urgent*/) const override {
    return getStream(device);
  }
  c10::Stream exchangeStream(c10::Stream stream) const override { return stream; }
  void synchronizeStream(const c10::Stream& /*stream*/) const override { ++counts.waits; }
  void record(void** event, const c10::Stream& /*stream*/, c10::DeviceIndex /*index*/,
              c10::EventFlag /*flag*/) const override {
    destroyEvent(std::exchange(*event, new Event), 0);
  }
  void destroyEvent(void* event, c10::DeviceIndex /*index*/) const noexcept override {
    delete static_cast<Event*>(event);
  }
  bool queryEvent(void* event) const override {
    return static_cast<Event*>(event)->waits_before < counts.waits;
  }
  void synchronizeEvent(void* /*event*/) const override { ++counts.waits; }
  double elapsedTime(void* begin, void* end, c10::DeviceIndex /*index*/) const override {
    TORCH_CHECK(queryEvent(begin) && queryEvent(end), "An event was read before it was reached");
    return std::chrono::duration<double, std::milli>(static_cast<Event*>(end)->time -
                                                     static_cast<Event*>(begin)->time)
        .count();
  }
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}
};

at::Tensor EmptyStrided(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                        std::optional<at::ScalarType> type, std::optional<at::Layout> /*layout*/,
                        std::optional<at::Device> /*device*/, std::optional<bool> /*pinned*/) {
  return at::detail::empty_strided_generic(sizes, strides, &device_memory,
                                           c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                           type.value_or(at::kFloat));
}

at::Tensor Empty(c10::IntArrayRef sizes, std::optional<at::ScalarType> type,
                 std::optional<at::Layout> /*layout*/, std::optional<at::Device> /*device*/,
                 std::optional<bool> /*pinned*/, std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, &device_memory,
                                   c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                   type.value_or(at::kFloat), format);
}

at::Tensor OnDevice(const at::Tensor& values) {
  if (!values.defined()) return values;
  at::Tensor copy = Empty(values.sizes(), values.scalar_type(), {}, {}, {}, {});
  OnHost(copy).copy_(values);
  return copy;
}

// Only outputs that are still empty are resized.
const at::Tensor& Resize(const at::Tensor& tensor, c10::IntArrayRef sizes,
                         std::optional<at::MemoryFormat> /*format*/) {
  if (tensor.sizes() != sizes) {
    TORCH_CHECK(tensor.numel() == 0, "The simulated device cannot resize ", tensor.sizes());
    tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(
        Empty(sizes, tensor.scalar_type(), {}, {}, {}, {}).storage());
    tensor.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  }
  return tensor;  // NOLINT(bugprone-return-const-ref-from-parameter): the schema says so.
}

at::Tensor Copy(const at::Tensor& from, const at::Tensor& to, bool non_blocking) {
  if (from.is_cpu() != to.is_cpu()) {
    const c10::DataPtr& host = (from.is_cpu() ? from : to).storage().data_ptr();
    if (!non_blocking || host.get_deleter() != &Allocator<true>::Free) ++counts.waits;
  }
  CountLaunch("copy");
  OnHost(to).copy_(OnHost(from));
  return to;
}

// The CPU has no matmul of bf16 matrices into an fp32 one.
at::Tensor& AddmmIntoFp32(const at::Tensor& base, const at::Tensor& left, const at::Tensor& right,
                          at::ScalarType type, const at::Scalar& beta, const at::Scalar& alpha,
                          at::Tensor& out) {
  TORCH_CHECK(type == at::kFloat && left.scalar_type() == at::kBFloat16 &&
              right.scalar_type() == at::kBFloat16);
  CountLaunch("aten::addmm");
  OnHost(out).copy_(OnHost(base).addmm(OnHost(left).to(type), OnHost(right).to(type), beta, alpha));
  return out;
}

c10::IValue ArgumentOnHost(const c10::OperatorHandle& op, const c10::IValue& argument) {
  if (argument.isDevice()) return c10::Device(at::kCPU);
  if (argument.isList()) {
    const c10::impl::GenericList list = argument.toList().copy();
    for (size_t i = 0; i < list.size(); ++i) list.set(i, ArgumentOnHost(op, list.get(i)));
    return list;
  }
  if (!argument.isTensor() || !argument.toTensor().defined()) return argument;
  const at::Tensor& tensor = argument.toTensor();
  TORCH_CHECK(!tensor.is_cpu() || tensor.dim() == 0, op.schema().name(),
              " got tensors from two devices");
  return OnHost(tensor);
}

void RunOnHost(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  if (op.hasTag(at::Tag::data_dependent_output) || op.hasTag(at::Tag::dynamic_output_shape))
    ++counts.waits;
  CountLaunch(schema.name());
  const std::vector<c10::IValue> given = torch::jit::pop(*stack, schema.arguments().size());
  torch::jit::Stack own;
  for (const c10::IValue& argument : given) own.push_back(ArgumentOnHost(op, argument));
  // The results may refer to the arguments, which the call pops.
  const torch::jit::Stack kept_alive = own;
  op.callBoxed(own);
  for (size_t i = 0; i < own.size(); ++i) {
    const c10::AliasInfo* const alias = schema.returns()[i].alias_info();
    if (alias == nullptr) {
      stack->push_back(own[i].isTensor() ? OnDevice(own[i].toTensor()) : own[i]);
      continue;
    }
    TORCH_CHECK(alias->isWrite(), "The simulated device lacks the view ", schema.name());
    const auto written =
        std::ranges::find_if(schema.arguments(), [alias](const c10::Argument& argument) {
          return argument.alias_info() != nullptr && *argument.alias_info() == *alias;
        });
    const at::Tensor& out = given[written - schema.arguments().begin()].toTensor();
    if (out.numel() == 0)
      OnHost(Resize(out, own[i].toTensor().sizes(), {})).copy_(own[i].toTensor());
    stack->emplace_back(out);
  }
}

void RunCudaOperator(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  CountLaunch(schema.name());
  OperatorCall call{.compute_capability = kernels::cuda::TheStandIn().compute_capability,
                    .generator = at::globalContext().defaultGenerator(OnlyDevice())};
  for (size_t i = 0;
       const c10::IValue& argument : torch::jit::pop(*stack, schema.arguments().size())) {
    call.arguments[schema.arguments()[i++].name()] = ArgumentOnHost(op, argument);
  }
  for (const c10::IValue& result : CudaOperators().at(schema.name())(call)) {
    if (!result.isTensor() || !result.toTensor().defined()) {
      stack->push_back(result);
      continue;
    }
    const at::Tensor& values = result.toTensor();
    const at::Tensor copy =
        EmptyStrided(values.sizes(), values.strides(), values.scalar_type(), {}, {}, {});
    OnHost(copy).copy_(values);
    stack->emplace_back(copy);
  }
}

void LaunchKernel(const kernels::cuda::Kernel& kernel) {
  CountLaunch("kernel " + std::to_string(kernel.index()));
  Emulate(kernel, thread_order);
}

void Register() {
  kernels::cuda::TheStandIn() = {LaunchKernel, OnHost, kH100};
  c10::register_privateuse1_backend("simulated");
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  const c10::impl::DeviceGuardImplRegistrar guard(kType, new Streams);
  c10::SetAllocator(kType, &device_memory);
  const auto library = [](const char* space) {
    return new torch::Library(torch::Library::IMPL, space, c10::DispatchKey::PrivateUse1, __FILE__,
                              __LINE__);
  };
  // They last until the process ends, since tensors may.
  static torch::Library* const any = library("_");
  static torch::Library* const aten = library("aten");
  any->fallback(torch::CppFunction::makeFromBoxedFunction<&RunOnHost>());
  for (const auto& [name, run] : CudaOperators())
    aten->impl(name.c_str(), torch::CppFunction::makeFromBoxedFunction<&RunCudaOperator>());
  aten->impl("empty.memory_format", &Empty)
      .impl("empty_strided", &EmptyStrided)
      .impl("resize_", &Resize)
      .impl("_copy_from", &Copy)
      .impl("addmm.dtype_out", &AddmmIntoFp32)
      .impl("as_strided", &at::native::as_strided_tensorimpl)
      .impl("view", &at::native::view)
      .impl("_reshape_alias", &at::native::_reshape_alias);
}

}  // namespace

c10::Device Device() {
  [[maybe_unused]] static const bool registered = (Register(), true);
  return OnlyDevice();
}

at::Tensor OnHost(const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.is_cpu()) return tensor;
  const at::TensorOptions options = at::dtype(tensor.scalar_type());
  if (tensor.numel() == 0) return at::empty(tensor.sizes(), options);
  return at::from_blob(Flipped(tensor.data_ptr()), tensor.sizes(), tensor.strides(), options);
}

Counts CountsSoFar() { return counts; }

ScopedGpu::ScopedGpu(int compute_capability, ThreadOrder order) {
  Device();
  kernels::cuda::TheStandIn().compute_capability = compute_capability;
  thread_order = order;
}

ScopedGpu::~ScopedGpu() {
  kernels::cuda::TheStandIn().compute_capability = kH100;
  thread_order = ThreadOrder::kAscending;
}

}  // namespace ballast::simulated
