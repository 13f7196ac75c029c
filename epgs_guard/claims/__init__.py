"""An answer's sentences, and the words in them that claim something."""
