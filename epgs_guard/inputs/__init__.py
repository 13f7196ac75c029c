"""Conversations and answers as users pass them, read once for every interface."""
