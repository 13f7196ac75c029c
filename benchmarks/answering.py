"""Greedy one-line answers, batched, with the prompts' common opening computed once."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import torch

from benchmarks.data import Row


@torch.inference_mode()
def answer_greedily(
    model: Any, tokenizer: Any, prompts: Sequence[str | list[Row]], max_new_tokens: int
) -> list[str]:
    texts = [
        prompt
        if isinstance(prompt, str)
        else tokenizer.apply_chat_template(prompt, tokenize=False, add_generation_prompt=True)
        for prompt in prompts
    ]
    ids = tokenizer(texts, add_special_tokens=False).input_ids
    columns = zip(*(row[:-1] for row in ids), strict=False)
    opening = [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]
    cache = model(torch.tensor([opening], device=model.device), logits_to_keep=1).past_key_values
    cache.batch_repeat_interleave(len(ids))

    # Padding sits between the opening and each prompt's own part.
    width = max(map(len, ids))
    step = torch.tensor(
        [[0] * (width - len(row)) + row[len(opening) :] for row in ids], device=model.device
    )
    mask = torch.ones(len(ids), width, dtype=torch.long, device=model.device)
    for index, row in enumerate(ids):
        mask[index, len(opening) : len(opening) + width - len(row)] = 0

    answers: list[list[int]] = [[] for _ in ids]
    running = list(range(len(ids)))
    for _ in range(max_new_tokens):
        positions = (mask.cumsum(1) - 1)[:, -step.shape[1] :]
        output = model(step, mask, position_ids=positions, past_key_values=cache, logits_to_keep=1)
        tokens = output.logits[:, -1].argmax(-1)
        going_on = []
        for slot, token in enumerate(tokens.tolist()):
            if token != tokenizer.eos_token_id and "\n" not in tokenizer.decode(token):
                answers[running[slot]].append(token)
                going_on.append(slot)
        if not going_on:
            break
        if len(going_on) < len(running):
            cache.batch_select_indices(going_on)
        running = [running[slot] for slot in going_on]
        step = tokens[going_on, None]
        mask = torch.cat([mask[going_on], torch.ones_like(step)], dim=1)
    return [tokenizer.decode(answer) for answer in answers]
