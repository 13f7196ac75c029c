"""From logits to the loss and to per-token scores."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from epgs_guard.engine.readings import Reading, TokenScore


def score_targets(logits: Tensor, reading: Reading) -> tuple[Tensor, list[TokenScore]]:
    """The reading's loss and token scores, from one row of logits for each target."""
    logits = logits.float()
    labels = torch.tensor(reading.labels, device=logits.device)[:, None]
    # log_softmax would round 1 - p away for confident tokens, and their gradient with it.
    rivals = logits.scatter(1, labels, -torch.inf).logsumexp(1)
    nll = softplus(rivals - logits.gather(1, labels)[:, 0])
    with torch.no_grad():
        log_probabilities = logits.log_softmax(1)
        entropy = -(log_probabilities.exp() * log_probabilities).nansum(1)  # 0 · log 0 is 0
        best_logit, best_token = logits.max(1)
        best_nll = (nll - (best_logit - logits.gather(1, labels)[:, 0])).clamp(min=0)
        columns = [column.tolist() for column in (nll, entropy, best_token, best_nll)]
    return nll.sum(), list(map(TokenScore, *columns))
