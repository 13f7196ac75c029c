"""What guarding costs, as ratios measured side by side."""
