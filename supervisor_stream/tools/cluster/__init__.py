"""Setting up and checking a cluster: topics, ACLs and the keyring."""
