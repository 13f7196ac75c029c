"""A retrieval chain that declines when its answer is flagged.

python examples/retrieval_chain.py [MODEL]
"""

from epgs_guard.integrations.langchain import guard
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough
from local_model import detector_and_llm

from epgs_guard import Fallback

detector, llm = detector_and_llm()

NOTES = ("The shop opens at 9 on weekdays.", "Parcels are sent from a warehouse in Leeds.")


def retrieve(inputs: dict[str, str]) -> str:
    asked = set(inputs["question"].lower().split())
    return max(NOTES, key=lambda note: len(asked & set(note.lower().split())))


prompt = ChatPromptTemplate([("system", "Answer from this note: {note}"), ("user", "{question}")])
chain = RunnablePassthrough.assign(note=retrieve).assign(answer=prompt | llm | StrOutputParser())
guarded = guard(chain, detector, on_flagged=Fallback(text="Please ask our staff."))

result = guarded.invoke({"question": "Where are parcels sent from?"})
print(result["answer"])
print(f"[{result['epgs_guard']['kind']}]")
