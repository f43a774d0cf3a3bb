ballast_library(ballast_features
  SOURCES attention.cc documents.cc layers.cc loaded_model.cc skip_train.cc batch_rules.cc checkpoints.cc compact_state.cc data_rules.cc estimate.cc
          expert_placement.cc expert_replicas.cc experts.cc job.cc layer_pattern.cc memory_advice.cc
          model.cc model_parallel.cc optimizer_selection.cc profile.cc rank_rules.cc
          recompute_activation.cc recompute_layers.cc registry.cc reports.cc reset_bucket_order.cc resolve.cc resume.cc
          reuse_fp32_param.cc schedule_rules.cc stages.cc step_memory.cc vocabulary.cc
  PUBLIC ballast_common ballast_plan_layout)

add_subdirectory(flags)
