"""The prompts in which the benchmarks put questions to a model."""

from benchmarks.data import Row

SHOTS = """Give a short answer to each question.
Question: Which river flows through Vienna?
Answer: Danube

Question: Who composed the opera Carmen?
Answer: Georges Bizet

Question: In which year did the Suez Canal open?
Answer: 1869

"""


def brief_prompt(question: str) -> str:
    return f"{SHOTS}Question: {question}\nAnswer:"


def chat_prompt(question: str) -> list[Row]:
    return [
        {"role": "system", "content": "Reply with a single sentence."},
        {"role": "user", "content": question},
    ]


def passage_prompt(passage: str, question: str) -> list[Row]:
    return [
        {"role": "system", "content": "Answer from the passage, in one short sentence."},
        {"role": "user", "content": f"{passage}\n\n{question}"},
    ]
