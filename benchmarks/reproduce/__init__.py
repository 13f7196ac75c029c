"""The paper's experiments, its baselines, and the controls that it left out."""
