"""The lab's key for one of Stable-Baselines3's names, typed into a spec of the lab's own."""

from collections.abc import Collection

_ALGORITHM = "agent.algorithm."
# Where a name has several keys, the algorithm decides.
KEYS = {
    "n_timesteps": ["env.max_frame"],
    "total_timesteps": ["env.max_frame"],
    "n_envs": ["env.num_envs"],
    "frame_stack": ["env.frame_op_len"],
    "env_wrapper": ["env.wrappers"],
    "env_kwargs": ["env.kwargs"],
    "normalize": ["env.normalize_obs"],
    "norm_obs": ["env.normalize_obs"],
    "norm_reward": ["env.normalize_reward"],
    "learning_rate": ["agent.net.optim_spec.lr"],
    "optimizer_class": ["agent.net.optim_spec.name"],
    "max_grad_norm": ["agent.net.clip_grad_val"],
    "tau": ["agent.net.polyak_coef"],
    "target_update_interval": ["agent.net.update_frequency"],
    "policy": ["agent.net.type"],
    "policy_kwargs": ["agent.net"],
    "net_arch": ["agent.net.hid_layers", "agent.net.fc_hid_layers"],
    "activation_fn": ["agent.net.hid_layers_activation"],
    "ortho_init": ["agent.net.init_fn"],
    "lstm_hidden_size": ["agent.net.recurrent.size"],
    "buffer_size": ["agent.memory.max_size"],
    "replay_buffer_class": ["agent.memory.her"],
    "batch_size": ["agent.memory.batch_size", f"{_ALGORITHM}minibatch_size"],
    **{
        name: [_ALGORITHM + key for key in keys]
        for name, keys in {
            "n_steps": ["time_horizon", "training_frequency", "num_step_returns"],
            "n_epochs": ["training_epoch"],
            "gae_lambda": ["lam"],
            "clip_range": ["clip_eps_spec"],
            "clip_range_vf": ["clip_vloss"],
            "ent_coef": ["entropy_coef_spec", "fixed_alpha"],
            "vf_coef": ["val_loss_coef"],
            "normalize_advantage": ["normalize_advantages"],
            "learning_starts": ["training_start_step"],
            "train_freq": ["training_frequency"],
            "gradient_steps": ["training_iter"],
            "exploration_initial_eps": ["explore_var_spec.start_val"],
            "exploration_final_eps": ["explore_var_spec.end_val"],
            "exploration_fraction": ["explore_var_spec.end_step"],
            "noise_type": ["action_noise"],
            "noise_std": ["explore_var_spec"],
            "target_policy_noise": ["target_noise"],
            "use_sde": ["gsde"],
            "sde_sample_freq": ["gsde.sample_freq"],
            "n_quantiles": ["num_quantiles"],
            "n_critics": ["num_critics", "twin_critics"],
            "top_quantiles_to_drop_per_net": ["dropped_quantiles"],
        }.items()
    },
}


def sb3_hint(name: str, keys: Collection[str] = ()) -> str | None:
    """The end of an error message, if `name` is one of theirs. `keys` are those of the block that it was found in."""
    paths = KEYS.get(name, [])
    here = [path for path in paths if path.rpartition(".")[2] in keys]
    if "training_start_step" in keys:  # with a replay, their n_steps is the length of a return
        here.reverse()
    elsewhere = paths[:1] if name == "batch_size" and "gamma" in keys else paths
    return f"that is Stable-Baselines3's name for {' or '.join(here[:1] or elsewhere)}" if paths else None
