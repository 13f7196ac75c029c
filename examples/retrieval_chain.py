"""A retrieval chain that declines when its answer is flagged.

python examples/retrieval_chain.py [MODEL]
"""

import sys

from epgs_guard.integrations.langchain import guard
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough
from langchain_huggingface import ChatHuggingFace, HuggingFacePipeline
from transformers import pipeline

from epgs_guard import EPGSDetector, Fallback

model = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-360M-Instruct"
detector = EPGSDetector.from_pretrained(model)

# The chain and the detector share one copy of the weights.
generator = pipeline(
    "text-generation",
    detector.model,
    tokenizer=detector.tokenizer,
    max_new_tokens=32,
    do_sample=False,
    return_full_text=False,
)
llm = ChatHuggingFace(llm=HuggingFacePipeline(pipeline=generator), tokenizer=detector.tokenizer)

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
