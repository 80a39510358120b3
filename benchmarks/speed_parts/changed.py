"""Built-in algorithms with one loss changed, as a user would change it."""

import torch

from lab.agent import PPO, SoftActorCritic, standardise
from lab.maths.losses import ratio_diagnostics

DUAL_CLIP = 3.0
PESSIMISM = 0.75  # 1 would give the lower of the two critics, as in SAC


class DualClipPPO(PPO):
    """Also bounds the loss of a bad action that has become much likelier (Ye et al., 2020)."""

    def _step(self, samples, old_log_prob, clip, entropy_coef, value_scale):
        new = self.judge(samples.observation, samples.action, samples.mask)
        log_ratio = new.log_prob - old_log_prob
        ratio, advantage = log_ratio.exp(), standardise(samples.advantage)
        objective = torch.min(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)
        policy_loss = -torch.where(advantage < 0, torch.max(objective, DUAL_CLIP * advantage), objective).mean()
        value_loss, entropy = self.fit(new.value, samples.target, value_scale).mean(), new.entropy.mean()
        loss = policy_loss + self.config.val_loss_coef * value_loss - entropy_coef * entropy
        self.descend(loss)
        losses = {"loss": loss, "entropy": entropy, "policy_loss": policy_loss, "value_loss": value_loss}
        return losses | ratio_diagnostics(ratio, log_ratio, clip)


class LessPessimisticSAC(SoftActorCritic):
    """Values an action by the critics' mean, less a share of their disagreement (Moskovitz et al., 2021)."""

    def soft_value(self, values, proposal):
        value = values.mean(0) - PESSIMISM * (values[0] - values[1]).abs() / 2
        return proposal.expectation(value - self.log_alpha.detach().exp() * proposal.log_prob)
