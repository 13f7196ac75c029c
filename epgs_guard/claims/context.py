"""What the rest of a prompt, such as a passage or an earlier turn, shares with the question."""

from epgs_guard.claims.questions import find_question, holds_its_answer
from epgs_guard.claims.words import content_words, occurs_in
from epgs_guard.inputs.spans import Bounds


class Context:
    def __init__(self, rendered_prompt: str, asking_turn: str) -> None:
        found = find_question(asking_turn)
        self.question = found.of(asking_turn) if found else ""
        self._offers_choices = holds_its_answer(self.question)
        # -1 if the chat template has changed the question, or if there is none.
        self.start = rendered_prompt.rfind(self.question) if found else -1
        self._rest = rendered_prompt.replace(self.question, "\n") if found else rendered_prompt
        self._rest = self._rest.casefold()

    def is_echo(self, claim: str) -> bool:
        """Whether the claim only repeats a question that does not hold its own answer."""
        return not self._offers_choices and occurs_in(claim.casefold(), self.question.casefold())

    def holds(self, phrase: str) -> bool:
        return occurs_in(phrase.casefold(), self._rest)

    def own_words(self) -> list[Bounds]:
        """The question's content words that the rest does not hold."""
        return [w for w in content_words(self.question) if not self.holds(w.of(self.question))]
