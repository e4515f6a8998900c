default_settings: null
behaviors:
  Dense:
    trainer_type: ppo
    hyperparameters:
      batch_size: 32
      buffer_size: 64
      learning_rate: 0.01
      beta: 0.005
      epsilon: 0.2
      lambd: 0.95
      num_epoch: 3
      shared_critic: false
      learning_rate_schedule: linear
      beta_schedule: linear
      epsilon_schedule: linear
    checkpoint_interval: 500000
    network_settings:
      normalize: true
      hidden_units: 8
      num_layers: 2
      vis_encode_type: simple
      memory: null
      goal_conditioning_type: hyper
      deterministic: false
    reward_signals:
      extrinsic:
        gamma: 0.99
        strength: 1.0
        network_settings:
          normalize: false
          hidden_units: 128
          num_layers: 2
          vis_encode_type: simple
          memory: null
          goal_conditioning_type: hyper
          deterministic: false
    init_path: null
    keep_checkpoints: 5
    even_checkpoints: false
    max_steps: 256
    time_horizon: 8
    summary_freq: 128
    threaded: false
    self_play: null
    behavioral_cloning: null
  Camera:
    trainer_type: ppo
    hyperparameters:
      batch_size: 32
      buffer_size: 64
      learning_rate: 0.001
      beta: 0.005
      epsilon: 0.2
      lambd: 0.95
      num_epoch: 3
      shared_critic: true
      learning_rate_schedule: linear
      beta_schedule: linear
      epsilon_schedule: linear
    checkpoint_interval: 500000
    network_settings:
      normalize: true
      hidden_units: 8
      num_layers: 2
      vis_encode_type: simple
      memory: null
      goal_conditioning_type: hyper
      deterministic: false
    reward_signals:
      extrinsic:
        gamma: 0.99
        strength: 1.0
        network_settings:
          normalize: false
          hidden_units: 128
          num_layers: 2
          vis_encode_type: simple
          memory: null
          goal_conditioning_type: hyper
          deterministic: false
    init_path: null
    keep_checkpoints: 5
    even_checkpoints: false
    max_steps: 256
    time_horizon: 8
    summary_freq: 128
    threaded: false
    self_play: null
    behavioral_cloning: null
  Flat:
    trainer_type: ppo
    hyperparameters:
      batch_size: 32
      buffer_size: 64
      learning_rate: 0.01
      beta: 0.005
      epsilon: 0.2
      lambd: 0.95
      num_epoch: 3
      shared_critic: false
      learning_rate_schedule: linear
      beta_schedule: linear
      epsilon_schedule: linear
    checkpoint_interval: 500000
    network_settings:
      normalize: false
      hidden_units: 8
      num_layers: 0
      vis_encode_type: fully_connected
      memory: null
      goal_conditioning_type: hyper
      deterministic: false
    reward_signals:
      extrinsic:
        gamma: 0.99
        strength: 1.0
        network_settings:
          normalize: false
          hidden_units: 128
          num_layers: 2
          vis_encode_type: simple
          memory: null
          goal_conditioning_type: hyper
          deterministic: false
    init_path: null
    keep_checkpoints: 5
    even_checkpoints: false
    max_steps: 256
    time_horizon: 8
    summary_freq: 128
    threaded: false
    self_play: null
    behavioral_cloning: null
  Recalling:
    trainer_type: ppo
    hyperparameters:
      batch_size: 32
      buffer_size: 64
      learning_rate: 0.01
      beta: 0.005
      epsilon: 0.2
      lambd: 0.95
      num_epoch: 3
      shared_critic: false
      learning_rate_schedule: linear
      beta_schedule: linear
      epsilon_schedule: linear
    checkpoint_interval: 500000
    network_settings:
      normalize: false
      hidden_units: 8
      num_layers: 3
      vis_encode_type: simple
      memory:
        sequence_length: 4
        memory_size: 12
      goal_conditioning_type: hyper
      deterministic: false
    reward_signals:
      extrinsic:
        gamma: 0.99
        strength: 1.0
        network_settings:
          normalize: false
          hidden_units: 128
          num_layers: 2
          vis_encode_type: simple
          memory: null
          goal_conditioning_type: hyper
          deterministic: false
    init_path: null
    keep_checkpoints: 5
    even_checkpoints: false
    max_steps: 256
    time_horizon: 8
    summary_freq: 128
    threaded: false
    self_play: null
    behavioral_cloning: null
  Soft:
    trainer_type: sac
    hyperparameters:
      learning_rate: 0.01
      learning_rate_schedule: constant
      batch_size: 32
      buffer_size: 512
      buffer_init_steps: 0
      tau: 0.005
      steps_per_update: 16.0
      save_replay_buffer: false
      init_entcoef: 1.0
      reward_signal_steps_per_update: 16.0
    checkpoint_interval: 500000
    network_settings:
      normalize: true
      hidden_units: 8
      num_layers: 2
      vis_encode_type: simple
      memory: null
      goal_conditioning_type: hyper
      deterministic: false
    reward_signals:
      extrinsic:
        gamma: 0.99
        strength: 1.0
        network_settings:
          normalize: false
          hidden_units: 128
          num_layers: 2
          vis_encode_type: simple
          memory: null
          goal_conditioning_type: hyper
          deterministic: false
    init_path: null
    keep_checkpoints: 5
    even_checkpoints: false
    max_steps: 256
    time_horizon: 8
    summary_freq: 128
    threaded: false
    self_play: null
    behavioral_cloning: null
  SoftRecalling:
    trainer_type: sac
    hyperparameters:
      learning_rate: 0.01
      learning_rate_schedule: constant
      batch_size: 32
      buffer_size: 512
      buffer_init_steps: 0
      tau: 0.005
      steps_per_update: 16.0
      save_replay_buffer: false
      init_entcoef: 1.0
      reward_signal_steps_per_update: 16.0
    checkpoint_interval: 500000
    network_settings:
      normalize: false
      hidden_units: 8
      num_layers: 3
      vis_encode_type: simple
      memory:
        sequence_length: 4
        memory_size: 12
      goal_conditioning_type: hyper
      deterministic: false
    reward_signals:
      extrinsic:
        gamma: 0.99
        strength: 1.0
        network_settings:
          normalize: false
          hidden_units: 128
          num_layers: 2
          vis_encode_type: simple
          memory: null
          goal_conditioning_type: hyper
          deterministic: false
    init_path: null
    keep_checkpoints: 5
    even_checkpoints: false
    max_steps: 256
    time_horizon: 8
    summary_freq: 128
    threaded: false
    self_play: null
    behavioral_cloning: null
  Team:
    trainer_type: poca
    hyperparameters:
      batch_size: 32
      buffer_size: 64
      learning_rate: 0.01
      beta: 0.005
      epsilon: 0.2
      lambd: 0.95
      num_epoch: 3
      learning_rate_schedule: linear
      beta_schedule: linear
      epsilon_schedule: linear
    checkpoint_interval: 500000
    network_settings:
      normalize: true
      hidden_units: 8
      num_layers: 2
      vis_encode_type: simple
      memory: null
      goal_conditioning_type: hyper
      deterministic: false
    reward_signals:
      extrinsic:
        gamma: 0.99
        strength: 1.0
        network_settings:
          normalize: false
          hidden_units: 128
          num_layers: 2
          vis_encode_type: simple
          memory: null
          goal_conditioning_type: hyper
          deterministic: false
    init_path: null
    keep_checkpoints: 5
    even_checkpoints: false
    max_steps: 256
    time_horizon: 8
    summary_freq: 128
    threaded: false
    self_play:
      save_steps: 64
      team_change: 9999
      swap_steps: 2000
      window: 10
      play_against_latest_model_ratio: 0.5
      initial_elo: 1200.0
    behavioral_cloning: null
env_settings:
  env_path: Zoo
  env_args: null
  base_port: 5005
  num_envs: 1
  num_areas: 1
  timeout_wait: 60
  seed: 1
  max_lifetime_restarts: 10
  restarts_rate_limit_n: 1
  restarts_rate_limit_period_s: 60
engine_settings:
  width: 84
  height: 84
  quality_level: 5
  time_scale: 20
  target_frame_rate: -1
  capture_frame_rate: 60
  no_graphics: false
  no_graphics_monitor: false
environment_parameters:
  level:
    curriculum:
    - value:
        sampler_type: constant
        sampler_parameters:
          seed: 1
          value: 1
      name: first
      completion_criteria:
        behavior: Dense
        measure: progress
        min_lesson_length: 0
        signal_smoothing: true
        threshold: 0.3
        require_reset: false
    - value:
        sampler_type: constant
        sampler_parameters:
          seed: 2
          value: 2
      name: second
      completion_criteria:
        behavior: Dense
        measure: reward
        min_lesson_length: 0
        signal_smoothing: true
        threshold: 99.0
        require_reset: false
    - value:
        sampler_type: constant
        sampler_parameters:
          seed: 3
          value: 3
      name: third
      completion_criteria: null
checkpoint_settings:
  run_id: zoo
  initialize_from: null
  load_model: false
  resume: false
  force: false
  train_model: false
  inference: false
  results_dir: results
torch_settings:
  device: null
debug: false
