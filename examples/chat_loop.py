"""A terminal chat that marks doubtful sentences as they end.

python examples/chat_loop.py [MODEL]
"""

import sys

from epgs_guard import EPGSDetector

model = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-360M-Instruct"
detector = EPGSDetector.from_pretrained(model)

print("Ask a question. Ctrl-D ends the chat.")
messages = []
for line in filter(str.strip, sys.stdin):
    messages.append({"role": "user", "content": line.strip()})
    for chunk in detector.stream(messages, max_new_tokens=64):
        print(chunk.text, end="", flush=True)
        if (verdict := chunk.verdict) is None:
            continue
        if chunk.final:
            print(f"\n[{verdict.kind}]")
            messages.append({"role": "assistant", "content": verdict.answer})
        elif doubtful := [span.text for span in verdict.spans if span.flagged]:
            print(f" [doubtful: {', '.join(doubtful)}]", end="")
