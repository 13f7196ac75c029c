"""A detector and a LangChain chat model that share one copy of the weights."""

import sys

from langchain_huggingface import ChatHuggingFace, HuggingFacePipeline
from transformers import pipeline

from epgs_guard import EPGSDetector


def detector_and_llm() -> tuple[EPGSDetector, ChatHuggingFace]:
    name = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-360M-Instruct"
    detector = EPGSDetector.from_pretrained(name)
    generator = pipeline(
        "text-generation",
        detector.model,
        tokenizer=detector.tokenizer,
        max_new_tokens=32,
        do_sample=False,
        return_full_text=False,
    )
    llm = ChatHuggingFace(llm=HuggingFacePipeline(pipeline=generator), tokenizer=detector.tokenizer)
    return detector, llm
