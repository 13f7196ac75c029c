"""Users' files of prompts and answers: JSONL, CSV and Parquet."""
