"""Reading English text: sentences, questions, claims and words. No model is involved."""
