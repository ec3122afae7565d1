params:
  algo:
    name: a2c_continuous
  config:
    bounds_loss_coef: 0
    clip_value: false
    critic_coef: 1
    device: cpu
    device_name: cpu
    e_clip: 0.2
    entropy_coef: 0.0
    env_name: Pendulum-v1
    full_experiment_name: rl_games
    gamma: 0.99
    grad_norm: 0.5
    horizon_length: 256
    kl_threshold: 0.016
    learning_rate: 1e-3
    lr_schedule: adaptive
    max_epochs: 2
    mini_epochs: 4
    minibatch_size: 128
    name: pendulum
    normalize_advantage: true
    normalize_input: true
    normalize_value: true
    num_actors: 2
    reward_shaper:
      scale_value: 0.01
    save_best_after: 100
    save_frequency: 1
    score_to_win: 300
    tau: 0.9
    torch_compile: false
    truncate_grads: true
  model:
    name: continuous_a2c_logstd
  network:
    mlp:
      activation: elu
      initializer:
        gain: 2
        name: glorot_normal_initializer
      regularizer:
        name: None
      units:
      - 8
      - 8
    name: actor_critic
    separate: true
    space:
      continuous:
        fixed_sigma: true
        mu_activation: None
        mu_init:
          gain: 0.01
          name: glorot_normal_initializer
        sigma_activation: None
        sigma_init:
          name: const_initializer
          val: 0
  seed: 1
  torch_threads: 4
