"""A line on each chart and metric of a report."""

CHARTS = {
    "loss": "What each update minimises. Its targets move, so it need not fall; growth without end is a bad sign.",
    "policy_loss": "What the policy's update minimises. Its level says little.",
    "value_loss": "The error of the critic's predicted returns. It may rise as returns grow.",
    "q_value": "The mean predicted discounted return, of the rewards as they are learnt from. It should level off.",
    "entropy": "How random the policy's actions are. It should fall slowly; at its floor, exploration has stopped.",
    "entropy_coef": "The weight of the bonus for entropy.",
    "alpha": "The weight of the bonus for entropy, tuned to hold entropy at its target.",
    "explore_var": "How much exploration is added: the chance of a random action, a temperature or a noise's size.",
    "explained_variance": "How much of the returns' variance the critic predicts: 1 is all, and 0 none.",
    "approx_kl": "How far an update moves the policy. Above about 0.05, the steps are large.",
    "clip_fraction": "The share that was clipped: of PPO's samples, or of C51's or XQC's targets, to their range.",
    "clip_eps": "How far PPO lets an action's probability ratio move from 1.",
    "conservative_loss": "CQL's penalty for valuing actions that the data does not show.",
    "val_loss": "The loss on held-out episodes. Where it rises as the loss falls, the data is being memorised.",
    "grad_norm": "The size of the gradient.",
    "lr": "The learning rate.",
    "fps": "Frames a second, since the start.",
    "is_success": "The share of episodes that ended in success.",
}
INFO_METRIC = "The mean of this info key at the end of an episode."
OTHER = "A figure of the algorithm's own, as it stood at each row of the log."

RETURNS = {
    "train": "The sum of an episode's rewards, while exploring. Higher is better.",
    "eval": "The sum of an episode's rewards, without exploring, at each periodic evaluation. Higher is better.",
}
LENGTHS = "The steps in a training episode. A flat top is a time limit."
ACTIONS = "How often the final policy took each action in its evaluation. One full bar means that it never varies."
SESSIONS = (
    "Score is the final evaluation's mean return or, without one, the mean of the latest returns. Best policy is the "
    "score, on the same episodes, of the one that eval and export take. Strength is the mean lead over random play "
    "during the run. Stability is 1 if the return never falls, and less the more it does."
)
