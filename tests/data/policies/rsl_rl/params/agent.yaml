actor:
  activation: selu
  class_name: MLPModel
  distribution_cfg:
    class_name: GaussianDistribution
  hidden_dims: &id001 !!python/tuple
  - 8
  - 8
  obs_normalization: true
algorithm:
  class_name: PPO
  gamma: 0.9
critic:
  activation: tanh
  class_name: MLPModel
  hidden_dims: *id001
  obs_normalization: true
num_steps_per_env: 200
obs_groups:
  actor:
  - policy
  critic:
  - policy
save_interval: 2
