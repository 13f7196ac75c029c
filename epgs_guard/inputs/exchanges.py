"""An item, read: the one way from a conversation and an answer to tokens."""

from dataclasses import dataclass

from epgs_guard.errors import EmptyAnswerError
from epgs_guard.inputs.encoding import Encoder, Encoding, Generated, Rendered
from epgs_guard.inputs.items import Item
from epgs_guard.inputs.prompts import Prompt
from epgs_guard.inputs.reasoning import HARMONY_END, Block, Frame
from epgs_guard.inputs.replies import Reply
from epgs_guard.inputs.sources import refuse_surrogates


@dataclass(frozen=True)
class Exchange:
    encoder: Encoder
    prompt: Prompt
    rendered: Rendered
    bridge: Rendered  # what stands between the prompt and the final answer: mostly reasoning
    reply: Reply
    start: int  # of the final answer in the reply's text
    answer: str
    generated: Generated | None
    has_foreign_reasoning: bool  # in the bridge, though this model does not reason
    encoding: Encoding

    def encoding_after(self, text: str) -> Encoding:
        """With this as the raw prompt, or as the last user turn."""
        if text == self.prompt.text:
            return self.encoding
        prompt = self.encoder.render(self.prompt.with_text(text))
        return self.encoder.encode(prompt.then(self.bridge), self.answer, self.generated)


def read_exchange(encoder: Encoder, item: Item, reply: Reply, prompt: Prompt) -> Exchange:
    rendered = encoder.render(prompt)
    encoder.refuse_oversized(reply.text, reply.reasoning)
    frame = encoder.template.frame(prompt, rendered.text)
    block, answer = _final_answer(encoder, item, reply, frame)
    start = block.end if block else 0
    # Reasoning vouches for its own answer, so a model that does not reason is better off without.
    apart = reply.reasoning if frame.is_own else ""
    inline = block.body.of(reply.text) if block else ""
    if block and (item.generated or (_fits(block, frame) and not apart)):
        bridge = _as_written(encoder, reply.text, block)
    else:
        bridge = _in_frame(encoder, frame, f"{apart}\n{inline}".strip(), answer)
    is_foreign = bool(inline.strip()) and not frame.is_own
    # Generated tokens stand only directly after the prompt that they were generated from.
    is_in_place = block or not bridge.text
    generated = (
        item.generated._replace(answer_start=start) if item.generated and is_in_place else None
    )
    encoding = encoder.encode(rendered.then(bridge), answer, generated)
    return Exchange(
        encoder, prompt, rendered, bridge, reply, start, answer, generated, is_foreign, encoding
    )


def read_answer(encoder: Encoder, item: Item, reply: Reply, prompt: Prompt) -> tuple[int, str]:
    """The final answer and its offset, without rendering a prompt that may outgrow the window."""
    encoder.refuse_oversized(reply.text)
    refuse_surrogates(reply.text)
    if not isinstance(prompt.content, str):
        turn = [{"role": "user", "content": "?"}]
        prompt = encoder.template.fitted(Prompt(turn, [], prompt.template_arguments), turn)
    text = prompt.content if isinstance(prompt.content, str) else encoder.template.apply(prompt)
    block, answer = _final_answer(encoder, item, reply, encoder.template.frame(prompt, text))
    return block.end if block else 0, answer


def _final_answer(
    encoder: Encoder, item: Item, reply: Reply, frame: Frame
) -> tuple[Block | None, str]:
    if reply.reasoning:
        frame = frame._replace(may_lack_opener=False)
    block = frame.find_reasoning(reply.text, is_as_written=item.generated is not None)
    final = reply.text[block.end :].rstrip().removesuffix(HARMONY_END) if block else reply.text
    if not (answer := encoder.without_end_tokens(final)):
        raise EmptyAnswerError(
            "The answer is empty, apart from white space, end tokens or reasoning. "
            "Pass the text that the model answered, or generate again."
        )
    return block, answer


def _fits(block: Block, frame: Frame) -> bool:
    """Whether the model itself could have written the block after this prompt."""
    return block.style in (frame.style, frame.style._replace(opener=""))


def _as_written(encoder: Encoder, text: str, block: Block) -> Rendered:
    opener, closer = text[: block.body.start], text[block.body.end : block.end]
    body = encoder.literal(block.body.of(text))
    return Rendered.trusted(opener).then(body).then(Rendered.trusted(closer))


def _in_frame(encoder: Encoder, frame: Frame, reasoning: str, answer: str) -> Rendered:
    last = frame.after if reasoning else frame.direct
    closing = Rendered.trusted(last.rstrip() if answer[0].isspace() else last)
    if not reasoning:
        return closing
    return Rendered.trusted(frame.before).then(encoder.literal(reasoning)).then(closing)
