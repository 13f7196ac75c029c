"""From token ids to raw measurements. The only code that knows a model's insides."""
