"""Supervise AI agents: every action is proposed, judged, and only then executed."""
