#include "worker/trainer/loop/step_event.h"

#include <cmath>
#include <stdexcept>

#include "absl/strings/str_cat.h"

namespace ballast::trainer {
namespace {

void SetStepField(const StepMetric& metric, v1::StepEvent& step) {
  using Field = google::protobuf::FieldDescriptor;
  const Field* const field = v1::StepEvent::descriptor()->FindFieldByName(metric.name);
  const auto is = [field](Field::CppType type) {
    return field != nullptr && !field->is_repeated() && field->cpp_type() == type;
  };
  const google::protobuf::Reflection& fields = *v1::StepEvent::GetReflection();
  if (is(Field::CPPTYPE_DOUBLE)) {
    fields.SetDouble(&step, field, metric.value);
  } else if (is(Field::CPPTYPE_INT64)) {
    fields.SetInt64(&step, field, std::llround(metric.value));
  } else if (is(Field::CPPTYPE_INT32)) {
    fields.SetInt32(&step, field, static_cast<int32_t>(std::lround(metric.value)));
  } else {
    throw std::logic_error(absl::StrCat("StepEvent has no numeric field ", metric.name,
                                        ". Declare it in event.proto."));
  }
}

}  // namespace

void SetLossesAndMetrics(const StepResult& result, v1::StepEvent& step) {
  for (const StepMetric& loss : result.losses) SetStepField(loss, step);
  for (const StepMetric& metric : result.metrics) SetStepField(metric, step);
}

}  // namespace ballast::trainer
