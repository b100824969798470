"""The reviewers' web app, its API and notifications."""
