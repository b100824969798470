"""What the commands that review and intervene are made of. Their options are in `review` and `operate`."""
