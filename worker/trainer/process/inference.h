#pragma once

#include "ballast/v1/trainer.pb.h"
#include "worker/trainer/loop/report_sink.h"

namespace ballast::trainer {

// Inference for `ballast score` and `ballast generate`. It loads the model, and sends the
// log-probabilities of the query's tokens, or the tokens that it samples after them. Failures are
// exceptions.
void RunInference(const v1::Query& query, ReportSink& sink);

}  // namespace ballast::trainer
