agent:
  class: PPO
  discount_factor: 0.9
  experiment:
    checkpoint_interval: 400
    directory: runs
    experiment_name: skrl
    write_interval: 400
  learning_rate: 0.01
  observation_preprocessor: RunningStandardScaler
  rollouts: 200
  value_preprocessor: RunningStandardScaler
memory:
  class: RandomMemory
  memory_size: -1
models:
  policy:
    class: GaussianMixin
    network: &id001
    - activations: elu
      input: OBSERVATIONS
      layers:
      - 8
      - 8
      name: net
    output: 2 * tanh(ACTIONS)
  separate: false
  value:
    class: DeterministicMixin
    network: *id001
    output: ONE
seed: 0
trainer:
  class: SequentialTrainer
  disable_progressbar: true
  timesteps: 800
