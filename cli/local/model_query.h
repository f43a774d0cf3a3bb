#pragma once

#include <functional>
#include <memory>

#include "ballast/v1/trainer.pb.h"
#include "cli/local/model_input.h"
#include "cli/parsing/command.h"
#include "formats/tokenizer/tokenizer.h"

// What `score` and `generate` share.
namespace ballast::cli {

absl::StatusOr<std::unique_ptr<formats::Tokenizer>> TokenizerOfModel(const Model& model,
                                                                     const Invocation& invocation);

// Starts a trainer that holds the model, and passes on its reports until it has answered.
absl::Status QueryModel(const Model& model, v1::Query query,
                        const std::function<void(const v1::TrainerReport&)>& on_report);

}  // namespace ballast::cli
