"""An agent whose every reply carries a verdict, which its checkpoints keep.

python examples/agent.py [MODEL]
"""

import sys

from epgs_guard.integrations.langchain import EPGSMiddleware
from langchain.agents import create_agent
from langchain_core.runnables import RunnableConfig
from langchain_huggingface import ChatHuggingFace, HuggingFacePipeline
from langgraph.checkpoint.memory import InMemorySaver
from transformers import pipeline

from epgs_guard import EPGSDetector

model = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-360M-Instruct"
detector = EPGSDetector.from_pretrained(model)

# Any chat model can stand here. One that calls tools can be given some below.
generator = pipeline(
    "text-generation",
    detector.model,
    tokenizer=detector.tokenizer,
    max_new_tokens=32,
    do_sample=False,
    return_full_text=False,
)
llm = ChatHuggingFace(llm=HuggingFacePipeline(pipeline=generator), tokenizer=detector.tokenizer)

agent = create_agent(
    llm,
    system_prompt="Answer in one sentence.",
    middleware=[EPGSMiddleware(detector)],
    checkpointer=InMemorySaver(),
)
thread = RunnableConfig(configurable={"thread_id": "example"})
agent.invoke({"messages": [{"role": "user", "content": "What is the capital of Peru?"}]}, thread)

reply = agent.get_state(thread).values["messages"][-1]
print(reply.text)
print(f"[{reply.response_metadata['epgs_guard']['kind']}]")
